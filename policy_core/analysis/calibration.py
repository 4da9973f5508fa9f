"""Intervals for ads and pages that were selected because they look best.

The limits come from the ads' own clicks, so they do not depend on the prior. The lower limit is
Bonferroni-corrected over the ads that could have been selected instead. Each gets a share of the
error rate in proportion to its exposure, so a long tail costs a well-measured ad little.
"""

from functools import partial
from math import exp, hypot, log, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from policy_core.analysis.slot_model import SlotModel
from policy_core.numeric.arrays import Floats, Ints
from policy_core.numeric.count_intervals import compute_gamma_interval
from policy_core.numeric.intervals import Z_95, Interval

MAX_BORROWED_CLICKS = 30
"""An ad's clicks in other classes, and on observational pages, count for at most this many."""
_TAIL_PROBABILITY = 0.025
_MAX_LOG_MULTIPLICITY = 300


class ArmEvidence(NamedTuple):
    """Observed and fitted clicks. Their ratio undoes the prior's shrinkage of a CTR."""

    clicks: Floats  # [classes, ads]
    fitted_clicks: Floats  # [classes, ads]


def compute_arm_evidence(model: SlotModel) -> ArmEvidence:
    counts, sum_column = model.counts, model.mean_plan.action_space.sum_by_ad_and_class
    fitted = counts.impressions * model.exposure_multipliers * model.cell_fit.predict_cell_ctrs()
    columns, is_randomized = (
        np.array([counts.clicks, fitted]).clip(min=0),
        ~counts.cells.observational,
    )
    own = np.array([sum_column(counts.cells, column * is_randomized).T for column in columns])
    totals = np.array([sum_column(counts.cells, column).sum(axis=1) for column in columns])
    other = (totals[:, None] - own).clip(min=0)  # [2, classes, ads]
    clicks, fitted_clicks = own + other / (1 + other[1] / MAX_BORROWED_CLICKS)
    return ArmEvidence(clicks, np.maximum(fitted_clicks, 1e-9))


def compute_log_multiplicities(
    clicks: Floats,  # [ads]
    fitted_clicks: Floats,  # [ads]
    ctrs: Floats,  # [ads], fitted
    values: Floats,  # [ads], 0 for an ad that cannot be selected
    ads: Ints,
    *,
    is_page: bool,
) -> Floats:  # [len(ads)]
    """Return the log of the effective number of ads from which each of `ads` was selected.

    An ad's competitors have an interval that overlaps its own. If `is_page`, `ads` do not compete.
    """
    exposures = fitted_clicks / np.maximum(ctrs, 1e-12)
    margin = Z_95 / 2  # on the square-root scale, where a count's deviation is 1/2
    lows = (np.sqrt(clicks) - margin).clip(min=0) ** 2 * values / exposures
    highs = (np.sqrt(clicks + 1) + margin) ** 2 * values / exposures
    is_competitor = (highs >= lows[ads, None]) & (lows <= highs[ads, None]) & (values > 0)
    is_competitor[slice(None) if is_page else np.arange(len(ads)), ads] = False
    return np.asarray(np.log1p(is_competitor @ exposures / exposures[ads]))


def compute_reward_interval(
    rewards: Floats,  # [ads on the page], fitted
    clicks: Floats,  # [ads on the page]
    fitted_clicks: Floats,  # [ads on the page]
    log_multiplicity: float,
    log_variance: float,
) -> Interval:
    """Return the sum of `rewards`, with limits that include it.

    `log_variance` is that of the effects by which the ads' clicks were adjusted.
    """
    value, weights = float(rewards.sum()), rewards / fitted_clicks
    total, variance = float(weights @ clicks), float(weights**2 @ clicks)
    z_score = -NormalDist().inv_cdf(
        _TAIL_PROBABILITY * exp(-min(log_multiplicity, _MAX_LOG_MULTIPLICITY))
    )
    compute_limits = partial(compute_gamma_interval, total, variance, float(weights.max()))
    low, high = compute_limits(z_score).low, compute_limits(Z_95).high
    margin = Z_95 * sqrt(log_variance)
    low = total * exp(-hypot(log(total / low), margin)) if low > 0 else 0.0
    high = total * exp(hypot(log(high / total), margin)) if total > 0 else high * exp(margin)
    return Interval(value, min(low, value), max(high, value))
