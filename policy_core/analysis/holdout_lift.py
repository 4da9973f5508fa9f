"""The policy's lift over the holdout. Assignment is randomized, so no click model is needed.

Decisions are stratified by their holdout share, with Mantel-Haenszel weights. So both groups are
averaged over the same periods, each weighted by about its number of holdout decisions.
"""

from collections.abc import Iterable
from math import exp, hypot, log
from typing import NamedTuple

import numpy as np

from policy_core.numeric.arrays import Floats
from policy_core.numeric.count_intervals import compute_gamma_interval
from policy_core.numeric.intervals import Interval

MIN_CLICKS_PER_GROUP = 10


class GroupSums(NamedTuple):
    """Sums over decisions, at the values and costs in force at each. Rows may share a key."""

    holdout_share: float
    is_holdout: bool
    decisions: float
    clicks: float
    revenue: float
    reward: float
    """Revenue minus cost."""
    revenue_squared: float
    reward_squared: float


class HoldoutLift(NamedTuple):
    """Net reward per decision; clicks per decision if there are no prices."""

    policy_reward: Interval
    holdout_reward: Interval
    difference: Interval
    """`policy_reward - holdout_reward`."""
    ratio: Interval | None
    """`policy_reward / holdout_reward`; None unless both are significantly positive."""


def estimate_holdout_lift(rows: Iterable[GroupSums]) -> HoldoutLift | None:
    """Compare the two groups, or return None if either has under MIN_CLICKS_PER_GROUP clicks."""
    table = np.array(list(rows), dtype=float).reshape(-1, len(GroupSums._fields))
    shares, strata = np.unique(table[:, 0], return_inverse=True)
    sums = np.zeros((2, len(shares), table.shape[1] - 2))  # [groups, strata, sums]
    np.add.at(sums, (table[:, 1].astype(int), strata), table[:, 2:])
    sums = sums[:, (sums[:, :, 0] > 0).all(axis=0)]
    if sums[:, :, 1].sum(axis=1).min() < MIN_CLICKS_PER_GROUP:
        return None
    weights = 1 / (1 / sums[:, :, 0]).sum(axis=0)
    policy, holdout = (_estimate_reward(group, weights / weights.sum()) for group in sums)
    value = policy.value - holdout.value
    difference = Interval(
        value,
        value - hypot(policy.value - policy.low, holdout.high - holdout.value),
        value + hypot(policy.high - policy.value, holdout.value - holdout.low),
    )
    ratio = _divide_intervals(policy, holdout) if min(policy.low, holdout.low) > 0 else None
    return HoldoutLift(policy, holdout, difference, ratio)


def _estimate_reward(sums: Floats, weights: Floats) -> Interval:
    """Return one group's weighted mean reward. Its revenue is a weighted count of few clicks."""
    decisions, _, revenue, reward, revenue_squared, reward_squared = sums.T  # [strata]
    coefficients = weights / decisions
    mean_reward, mean_revenue = float(coefficients @ reward), float(coefficients @ revenue)
    squared_residuals = reward_squared - 2 * mean_reward * reward + decisions * mean_reward**2
    variance = max(float(coefficients**2 @ squared_residuals), 0.0)
    if mean_revenue <= 0:
        return Interval.from_normal(mean_reward, variance)
    increment = float(coefficients.max() * revenue_squared.sum() / revenue.sum())
    interval = compute_gamma_interval(mean_revenue, variance, increment)
    return interval.subtract(mean_revenue - mean_reward)


def _divide_intervals(numerator: Interval, denominator: Interval) -> Interval:
    """Combine the limits of two independent, positive estimates on the log scale (MOVER)."""
    (top, top_low, top_high), (bottom, bottom_low, bottom_high) = numerator, denominator
    low_margin = hypot(log(top / top_low), log(bottom_high / bottom))
    high_margin = hypot(log(top_high / top), log(bottom / bottom_low))
    return Interval(1.0, exp(-low_margin), exp(high_margin)).scale(top / bottom)
