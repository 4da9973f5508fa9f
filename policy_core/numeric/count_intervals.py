"""Intervals for counts of rare events, where the normal interval undercovers."""

from math import sqrt

import numpy as np

from policy_core.numeric.arrays import Floats
from policy_core.numeric.intervals import Z_95, Interval


def compute_gamma_interval(
    total: float, variance: float, max_increment: float, z: float = Z_95
) -> Interval:
    """Return the interval of Fay and Feuer (1997) for a weighted count.

    `max_increment` is the largest amount that one more event could add to `total`.
    """
    low = _approximate_gamma_quantile(total, variance, -z)
    high = _approximate_gamma_quantile(total + max_increment, variance + max_increment**2, z)
    return Interval(total, low, max(high, total))


def compute_wilson_interval(success_count: int, trial_count: int) -> Interval:
    """Return the Wilson score interval of a binomial proportion."""
    rate, denominator = success_count / trial_count, trial_count + Z_95**2
    center = (success_count + Z_95**2 / 2) / denominator
    margin = Z_95 * sqrt(trial_count * rate * (1 - rate) + Z_95**2 / 4) / denominator
    low, high = max(center - margin, 0.0), min(center + margin, 1.0)
    return Interval(rate, min(low, rate), max(high, rate))


def compute_cluster_variance(totals: Floats, sizes: Floats) -> float:
    """Estimate the variance of `totals.sum()`: independent, with means proportional to `sizes`."""
    cluster_count = int(np.count_nonzero(sizes))
    if cluster_count < 2:
        return 0.0
    residuals = totals - sizes * (totals.sum() / sizes.sum())
    return float(residuals @ residuals) * cluster_count / (cluster_count - 1)


def _approximate_gamma_quantile(mean: float, variance: float, z: float) -> float:
    """Use the Wilson-Hilferty transformation.

    Importing `scipy.special.gammaincinv` takes longer than evaluating a small log.
    """
    if mean <= 0:
        return 0.0
    cube_root_variance = max(variance, 0.0) / (9 * mean**2)
    return mean * max(1 - cube_root_variance + z * sqrt(cube_root_variance), 0.0) ** 3
