"""Why one ad is or is not on the best page."""

from collections.abc import Sequence
from copy import replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from policy_core.analysis.summary import SlotSummary
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Floats
from policy_core.numeric.intervals import Interval
from policy_core.planning.ctr_plan import CtrPlan

MIN_BID, MAX_BID = 1e-9, 1e9
_BISECTION_STEP_COUNT = 20


class AdExplanation(NamedTuple):
    eligible_share: float | None
    """Of the requests, those whose `candidates` and `exclude` allowed the ad."""
    ctr: Interval
    rank: int | None
    """From 1, among the active ads."""
    mean_bid: float
    """The catalog's value, for a request without a bid."""
    entry_bid: float | None
    """The lowest bid that puts the ad on the best page, against the other ads' mean bids."""


def explain_ad(
    summary: SlotSummary, ad: int, requests: Sequence[Request], featureless_weight: float
) -> AdExplanation:
    """`requests` is a uniform sample of the requests with features.

    `featureless_weight` is the number of the other requests, scaled by the same sampling rate.
    """
    estimates, ranking = summary.estimates, summary.ad_ranking
    eligible_count = sum(
        ad not in request.exclude if request.candidates is None else ad in request.candidates
        for request in requests
    )
    request_count = len(requests) + featureless_weight
    ranks = np.flatnonzero(ranking.ads == ad) + 1
    mean_bids = _average_bids(estimates.model.catalog.values, requests)
    return AdExplanation(
        (eligible_count + featureless_weight) / request_count if request_count else None,
        estimates.estimate_ctrs(ranking.page_class - 1, np.array([ad]))[0],
        int(ranks[0]) if len(ranks) else None,
        float(mean_bids[ad]),
        _find_entry_bid(estimates.plan, ad, mean_bids),
    )


def _average_bids(values: Floats, requests: Sequence[Request]) -> Floats:  # [ads]
    excess, counts = np.zeros((2, len(values)))
    for request in requests:
        if request.candidates:
            ads = list(request.candidates)
            counts[ads] += 1
            if request.values:
                excess[ads] += np.nan_to_num(np.array(request.values, dtype=float) - values[ads])
    return np.asarray(values + excess / np.maximum(counts, 1))


def _find_entry_bid(plan: CtrPlan, ad: int, bids: Floats) -> float | None:
    """Bisect on the log scale. The ad is treated as active."""
    is_ad = np.arange(len(bids)) == ad
    catalog = replace(
        plan.catalog, active=plan.catalog.active | is_ad, values=np.where(is_ad, 1, bids)
    )

    def is_selected(bid: float) -> bool:
        ctrs = plan.ctrs * np.where(is_ad, np.float32(bid), np.float32(1))
        candidate_plan = replace(plan, catalog=catalog, ctrs=ctrs)
        return ad in candidate_plan.select_pages(candidate_plan.action_space.restrict()).ads

    low, high = MIN_BID, MAX_BID
    if is_selected(low):
        return 0.0
    if not is_selected(high):
        return None
    for _ in range(_BISECTION_STEP_COUNT):
        middle = sqrt(low * high)
        low, high = (low, middle) if is_selected(middle) else (middle, high)
    return high
