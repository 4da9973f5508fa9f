"""The regret of decisions with features, from a stratified random sample.

Such decisions are numbered as they are stored. Early ones have most of the regret, so the strata
are ranges of those numbers that double in length, and each gets a sample of the same size.
"""

from collections.abc import Sequence
from copy import replace
from itertools import compress
from random import Random
from typing import NamedTuple

import numpy as np

from policy_core.actions import ActionSpace
from policy_core.analysis.slot_model import SlotModel
from policy_core.analysis.state import RegretState, StratumRegret
from policy_core.domain.catalog import Page, Pages
from policy_core.domain.request import Request
from policy_core.planning.request_rewards import compute_request_rewards, find_best_request_pages

STRATUM_SAMPLE_SIZE = 400
_MAX_CLICK_GROWTH = 1.2
"""A stratum is estimated again when the slot's click count has grown by this factor."""


class SampledDecision(NamedTuple):
    request: Request
    page: Page | None
    """None if the policy did not select it, or if it was not shown."""
    holdout_share: float = 0.0
    """0 for the control group."""


class StratumSample(NamedTuple):
    after_index: int
    through_index: int
    decisions: Sequence[SampledDecision]
    """A uniform sample. Empty if the decisions were pruned: the earlier estimate is then kept."""


def list_stale_strata(
    state: RegretState | None, last_index: int, click_count: int
) -> list[tuple[int, int]]:
    """Return the (after_index, through_index) ranges that the next update needs samples of."""
    current_ranges = {
        (stratum.after_index, stratum.through_index)
        for stratum in (state.strata if state else ())
        if click_count <= _MAX_CLICK_GROWTH * stratum.click_count
    }
    ranges, start = [], state.finalized_index if state else 0
    length = STRATUM_SAMPLE_SIZE
    while start < last_index:
        ranges.append((start, min(start + length, last_index)))
        start, length = start + length, 2 * length
    return [index_range for index_range in ranges if index_range not in current_ranges]


def update_strata(
    strata: list[StratumRegret], model: SlotModel, samples: Sequence[StratumSample]
) -> list[StratumRegret]:
    by_start, click_count = {row.after_index: row for row in strata}, int(model.counts.clicks.sum())
    for start, end, decisions in samples:
        regret = by_start[start].regret if start in by_start else 0.0
        if decisions:
            regret = (end - start) * _sum_gaps(model, decisions, start) / len(decisions)
        by_start[start] = StratumRegret(start, end, click_count, regret)
    return list(by_start.values())


def _sum_gaps(model: SlotModel, decisions: Sequence[SampledDecision], seed: int) -> float:
    """Few sampled decisions are holdouts, so each stands for its share of a random page."""
    plan = replace(model.mean_plan, request_effects=lambda: model.request_effects)
    action_space, rng = plan.action_space, Random(seed)
    requests, weights, pages = [], [], []
    for request, served_page, holdout_share in decisions:
        request = _remove_inactive_ads(request, action_space)
        weighted_pages = [(1.0, served_page)] if served_page is not None else []
        if holdout_share:
            random_page = action_space.restrict(request).sample_uniform_page(rng)
            weighted_pages.append((holdout_share, random_page))
        for weight, page in weighted_pages:
            if _is_page_modeled(page, action_space):
                requests.append(request)
                weights.append(weight)
                pages.append(page)
    if not requests:
        return 0.0
    page_arrays = Pages.from_empty_pages(len(pages), plan.catalog.max_size)
    for index, page in enumerate(pages):
        page_arrays.ads[index, : len(page.ads)], page_arrays.classes[index] = page
    _, optimal_rewards = find_best_request_pages(plan, requests)
    gaps = optimal_rewards - compute_request_rewards(plan, requests, page_arrays)
    return float(np.array(weights) @ gaps.clip(min=0))


def _remove_inactive_ads(request: Request, action_space: ActionSpace) -> Request:
    """Drop the ads that were paused or added between `request` and this catalog."""
    active = np.append(action_space.catalog.active, False)

    def filter_active[T](items: tuple[T, ...], ads: tuple[int, ...] | None) -> tuple[T, ...]:
        if not items:
            return items
        return tuple(compress(items, active.take(ads or (), mode="clip").tolist()))

    candidates = request.candidates
    return request._replace(
        candidates=candidates and filter_active(candidates, candidates),
        values=request.values and filter_active(request.values, candidates),
        predicted_ctrs=request.predicted_ctrs and filter_active(request.predicted_ctrs, candidates),
        exclude=filter_active(request.exclude, request.exclude),
        pinned=filter_active(request.pinned, request.pinned),
    )


def _is_page_modeled(page: Page, action_space: ActionSpace) -> bool:
    catalog = action_space.catalog
    return not page.ads or (
        action_space.matches_page_type(page)
        and len(page.ads) <= catalog.max_size
        and page.page_class <= action_space.class_count
        and max(page.ads) < catalog.ad_count
    )
