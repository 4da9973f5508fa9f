"""The treatment's lift over the caller's baseline, as a confidence sequence.

Requests are stratified by `treatment_share`, with Mantel-Haenszel weights. The variance is that
between hash buckets of units, so it includes the correlation of one unit's requests, also across
groups. The limits are Robbins's normal mixture boundary (Howard et al. 2021) on the log ratio.
"""

from collections.abc import Sequence
from math import exp, log, sqrt
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy import special

from policy_core.numeric.arrays import Floats
from policy_core.numeric.intervals import Interval

type Verdict = Literal["better", "worse", "too_early"]

ERROR_RATE = 0.05
"""The probability that the interval ever excludes the true lift."""
MIN_EXPECTED_CLICKS = 30
"""In each group, at the pooled CTR. Below this the normal approximation is unreliable."""
MIN_BUCKET_COUNT = 10
MIXTURE_PRECISION = 150.0
"""The boundary is tightest near 8 times this information, where a lift of 10% becomes visible."""
_MAX_LOG_MARGIN = 50


class BucketSums(NamedTuple):
    treatment_share: float
    is_treatment: bool
    bucket: int
    """A unit has the same bucket in every share and group."""
    decisions: float
    clicks: float
    revenue: float


class BaselineLift(NamedTuple):
    """Relative lifts per request: 0.1 is +10%. None while there is too little data."""

    revenue: Interval | None
    clicks: Interval | None

    @property
    def verdict(self) -> Verdict:
        """The verdict on revenue, which equals clicks if every value is 1."""
        if self.revenue is None or self.revenue.low <= 0 <= self.revenue.high:
            return "too_early"
        return "better" if self.revenue.low > 0 else "worse"


def estimate_baseline_lift(rows: Sequence[BucketSums] | Floats) -> BaselineLift:
    """Compare the groups within each share that has both. `rows` may be an array of such rows."""
    table = np.array(rows, dtype=float).reshape(-1, len(BucketSums._fields))
    shares, strata = np.unique(table[:, 0], return_inverse=True)
    groups, buckets = table[:, 1:3].T.astype(int)
    sums = np.zeros((2, len(shares), buckets.max(initial=0) + 1, 3))
    np.add.at(sums, (groups, strata, buckets), table[:, 3:])
    sums = sums[:, (sums[..., 0].sum(axis=2) > 0).all(axis=0)]
    decisions, clicks, revenue = np.moveaxis(sums, 3, 0)  # 3 of [groups, strata, buckets]
    decision_counts = decisions.sum(axis=2)  # [groups, strata]
    expected_clicks = decision_counts @ (clicks.sum(axis=(0, 2)) / decision_counts.sum(axis=0))
    bucket_count = int(decisions.any(axis=1).sum(axis=1).min())
    if expected_clicks.min() < MIN_EXPECTED_CLICKS or bucket_count < MIN_BUCKET_COUNT:
        return BaselineLift(None, None)
    boundary = compute_boundary(1 / (1 / expected_clicks).sum(), bucket_count - 1)
    click_count = float(clicks.sum())
    return BaselineLift(
        _estimate_ratio(decisions, revenue, click_count, boundary),
        _estimate_ratio(decisions, clicks, click_count, boundary),
    )


def compute_boundary(information: float, degrees_of_freedom: int) -> float:
    """Return the interval's half-width in estimated standard errors."""
    ratio = information / MIXTURE_PRECISION
    z_score = sqrt((1 + 1 / ratio) * log((1 + ratio) / ERROR_RATE**2))
    return -float(special.stdtrit(degrees_of_freedom, special.ndtr(-z_score)))


def _estimate_ratio(
    decisions: Floats, outcomes: Floats, click_count: float, boundary: float
) -> Interval | None:
    """Return treatment over control, minus 1. The arrays are [groups, strata, buckets]."""
    if outcomes.sum() <= 0:
        return None
    decision_counts = decisions.sum(axis=2, keepdims=True)
    coefficients = 1 / (1 / decision_counts).sum(axis=0) / decision_counts
    totals = (coefficients * outcomes).sum(axis=(1, 2))  # [groups]
    # A group without a click gets half of an average one, so that the log ratio is finite.
    is_empty = totals <= 0
    totals[is_empty] = coefficients.mean(axis=(1, 2))[is_empty] * outcomes.sum() / click_count / 2
    residuals = outcomes - decisions * outcomes.sum(axis=2, keepdims=True) / decision_counts
    control, treatment = (coefficients * residuals).sum(axis=1) / totals[:, None]  # [buckets]
    log_variance = float(((treatment - control) ** 2).sum()) + 2 * is_empty.sum()
    factor = exp(min(boundary * sqrt(log_variance), _MAX_LOG_MARGIN))
    return Interval(1.0, 1 / factor, factor).scale(float(totals[1] / totals[0])).subtract(1)
