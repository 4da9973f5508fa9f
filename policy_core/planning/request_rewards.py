"""The expected net rewards of requests under a plan's first sample, with all their features."""

from collections.abc import Sequence

import numpy as np

from policy_core.domain.catalog import Pages
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Bools, Floats
from policy_core.planning.ctr_plan import FIRST_SAMPLE, CtrPlan


def find_best_request_pages(plan: CtrPlan, requests: Sequence[Request]) -> tuple[Pages, Floats]:
    """Return each request's best page and its net reward."""
    ads, classes = plan.select_request_pages(requests, FIRST_SAMPLE)
    pages = Pages(ads[:, 0], classes[:, 0])
    return pages, compute_request_rewards(plan, requests, pages)


def compute_request_rewards(plan: CtrPlan, requests: Sequence[Request], pages: Pages) -> Floats:
    """Return the net reward of each request's page, which need not be feasible for it."""
    rewards = -plan.catalog.cost_per_ad * pages.sizes.astype(float)
    if not plan.catalog.ad_count:
        return rewards
    ctrs, class_indices = plan.compute_position_ctrs(pages).astype(float), pages.class_indices
    for rows, batch in plan.build_batches(requests):
        is_match = pages.ads[rows, :, None] == batch.ads[:, None]  # [requests, positions, width]
        page_batch = batch._replace(
            ads=pages.ads[rows],
            bids=_take_matches(batch.bids, is_match),
            predicted_ctrs=_take_matches(batch.predicted_ctrs, is_match),
        )
        ad_rewards = ctrs[rows] * page_batch.get_values(plan.catalog)
        multipliers = plan.get_segment_multipliers(batch)
        if page_adjustments := plan.compute_adjustments(page_batch, FIRST_SAMPLE):
            ad_rewards *= page_adjustments.ad_multipliers[:, 0]
        if adjustments := plan.compute_adjustments(batch, FIRST_SAMPLE):
            multipliers *= adjustments.class_multipliers[range(len(rows)), 0, class_indices[rows]]
        rewards[rows] += ad_rewards.sum(axis=1) * multipliers
    return rewards


def _take_matches(values: Floats | None, is_match: Bools) -> Floats | None:  # [requests, positions]
    """Return the entry of `values` [requests, width] that matches each position, or NaN."""
    if values is None:
        return None
    matches = np.take_along_axis(values, is_match.argmax(axis=2), axis=1)
    return np.where(is_match.any(axis=2), matches, np.nan)
