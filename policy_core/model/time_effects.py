"""Estimate and remove CTR drift that all ads share, such as a daily cycle.

Otherwise an ad explored during a low-CTR hour would be underestimated permanently. Time is split
into periods of at least `min_period_clicks` clicks. A period's multiplier is the ratio of its
clicks to the fit's expected clicks, and each cell stores the mean multiplier of its impressions.
Impressions are scaled by it only as far as periods differ beyond noise: never on stationary data.
"""

from math import exp, inf, log, log2

import numpy as np

from policy_core.domain.counts import Counts
from policy_core.evidence.weighting import Evidence, WeightingResult
from policy_core.model.config import DEFAULT_TIME_EFFECT_CONFIG, TimeEffectConfig
from policy_core.model.state import PeriodStart, TimeEffectState
from policy_core.numeric.arrays import Floats, Ints, reindex_by_key


def create_time_effect_state(undiscounted: Evidence, counts: Counts) -> TimeEffectState:
    """Start the first period. All earlier impressions have a multiplier of 1."""
    return TimeEffectState(
        period_start=_build_period_start(undiscounted, counts),
        cell_multipliers=np.ones(len(undiscounted.cells), dtype=np.float32),
        period_count=0.0,
        mean_log_multiplier=0.0,
        squared_residual_sum=0.0,
        last_multiplier=1.0,
        peak_multiplier=1.0,
        min_period_rounds=inf,
    )


def compute_drift_confidence(
    state: TimeEffectState, config: TimeEffectConfig = DEFAULT_TIME_EFFECT_CONFIG
) -> float:
    """Return the exponent applied to multipliers: 0 on stationary data, 1 on clear drift."""
    dispersion = state.squared_residual_sum / (state.period_count + 2)
    return float(min(max(dispersion / config.dispersion_threshold - 1, 0), 1))


def compute_time_multiplier(state: TimeEffectState, config: TimeEffectConfig) -> float:
    """Return the last completed period's multiplier, shrunk by the drift confidence."""
    return float(state.last_multiplier ** compute_drift_confidence(state, config))


def compute_optimistic_multiplier(
    state: TimeEffectState, counts: Counts, config: TimeEffectConfig
) -> float:
    """Return the multiplier of a slot that may serve empty pages, which never complete a period.

    It grows with each empty page until a page is profitable and measures it again: quickly up to
    the recent peak, and logarithmically beyond, in case only low-CTR periods have been observed.
    """
    start = state.period_start
    empty_page_count = max(counts.empty_page_count - start.empty_page_count, 0)
    confidence = compute_drift_confidence(state, config)
    gap_to_peak = log(state.peak_multiplier / state.last_multiplier) * confidence
    linear_bonus = config.optimism_per_period * empty_page_count / state.min_period_rounds
    logarithmic_bonus = config.prior_scale * log2(1 + empty_page_count / (start.round_count + 1))
    bonus = max(min(linear_bonus, gap_to_peak), min(logarithmic_bonus, config.max_time_effect))
    return compute_time_multiplier(state, config) * exp(bonus)


def correct_for_time_effects(
    weighting: WeightingResult, state: TimeEffectState | None, config: TimeEffectConfig
) -> Evidence:
    """Scale the discounted impressions by the mean multiplier at their serve times."""
    evidence = weighting.discounted
    if state is None or not (confidence := compute_drift_confidence(state, config)):
        return evidence
    impressions, _ = _compute_period_totals(weighting.undiscounted, state.period_start)
    multipliers = _compute_cell_multipliers(evidence, impressions, state.last_multiplier, state)
    return evidence._replace(impressions=evidence.impressions * multipliers**confidence)


def is_period_complete(
    state: TimeEffectState, undiscounted: Evidence, config: TimeEffectConfig
) -> bool:
    click_count = abs(undiscounted.clicks.sum() - state.period_start.click_count)
    return bool(click_count >= config.min_period_clicks)


def close_period(
    state: TimeEffectState,
    weighting: WeightingResult,
    counts: Counts,
    cell_ctrs: Floats,
    pending_clicks: float,
    config: TimeEffectConfig,
) -> TimeEffectState:
    """Estimate the current period's multiplier, and start the next period.

    `cell_ctrs` are the CTRs fitted to the result of `correct_for_time_effects`.
    """
    evidence, discount = weighting.own_discounted, config.period_discount
    impressions, clicks = _compute_period_totals(weighting.undiscounted, state.period_start)
    confidence, log_mean = compute_drift_confidence(state, config), state.mean_log_multiplier
    expected_clicks = impressions * cell_ctrs
    log_ratio, variance = _estimate_log_click_ratio(evidence.cells.ad, clicks, expected_clicks)
    variance += (config.pending_click_relative_error * pending_clicks / (clicks.sum() + 1)) ** 2
    squared_residual = (log_ratio - confidence * log_mean) ** 2 / variance
    squared_residual = min(squared_residual, config.max_squared_residual)

    # Measure multipliers as if the confidence were 1, so that they are correct once it is.
    multipliers = _compute_cell_multipliers(evidence, impressions, state.last_multiplier, state)
    corrected_clicks = expected_clicks / multipliers ** (1 - confidence)
    log_ratio += log((expected_clicks.sum() + 1) / (corrected_clicks.sum() + 1))
    # The fit includes this period, so it has absorbed this fraction of any change.
    leverage = min(clicks.sum() / (evidence.clicks.sum() + 1), 0.5)
    log_ratio += (log_ratio - log(state.last_multiplier)) * leverage / (1 - leverage)

    prior_variance = config.prior_scale**2
    time_effect = (log_ratio - log_mean) * prior_variance / (prior_variance + variance)
    time_effect = min(max(time_effect, -config.max_time_effect), config.max_time_effect)
    multiplier, period_count = exp(log_mean + time_effect), discount * state.period_count + 1
    multipliers = _compute_cell_multipliers(evidence, impressions, multiplier, state)
    decayed_peak = multiplier * (state.peak_multiplier / multiplier) ** discount
    period_rounds = max(counts.round_count - state.period_start.round_count, 1)
    return TimeEffectState(
        period_start=_build_period_start(weighting.undiscounted, counts),
        cell_multipliers=multipliers.astype(np.float32),
        period_count=period_count,
        mean_log_multiplier=log_mean + time_effect / period_count,
        squared_residual_sum=discount * state.squared_residual_sum + squared_residual,
        last_multiplier=multiplier,
        peak_multiplier=max(multiplier, decayed_peak),
        min_period_rounds=min(period_rounds, state.min_period_rounds / discount),
    )


def _build_period_start(undiscounted: Evidence, counts: Counts) -> PeriodStart:
    return PeriodStart(
        keys=undiscounted.cells.keys,
        totals=undiscounted.stack_totals(),
        click_count=float(undiscounted.clicks.sum()),
        round_count=counts.round_count,
        empty_page_count=counts.empty_page_count,
    )


def _compute_period_totals(undiscounted: Evidence, start: PeriodStart) -> Floats:  # [2, cells]
    """Return the impressions and clicks of the current period."""
    start_totals = reindex_by_key(start.totals, start.keys, undiscounted.cells.keys)
    return np.asarray((undiscounted.stack_totals() - start_totals).clip(min=0))


def _compute_cell_multipliers(
    evidence: Evidence, period_impressions: Floats, period_multiplier: float, state: TimeEffectState
) -> Floats:  # [cells]
    """Return each cell's mean multiplier over its discounted impressions."""
    stored_keys, keys = state.period_start.keys, evidence.cells.keys
    previous = reindex_by_key(state.cell_multipliers, stored_keys, keys, fill=1.0)
    period_fraction = np.minimum(period_impressions / np.maximum(evidence.impressions, 1e-9), 1)
    return np.asarray(previous + period_fraction * (period_multiplier - previous))


def _estimate_log_click_ratio(
    ads: Ints, clicks: Floats, expected_clicks: Floats
) -> tuple[float, float]:
    """Return the log ratio of `clicks` to `expected_clicks`, and its variance.

    Between-ad variance counts as noise, so a drop in one ad's CTR is not attributed to time.
    """
    click_count = clicks.sum() + 1
    ratio = click_count / (expected_clicks.sum() + 1)
    ad_residuals = np.bincount(ads, clicks - ratio * expected_clicks)
    between_ad_variance = (ad_residuals**2).sum() / click_count**2
    return log(ratio), float(1 / click_count + 4 * max(between_ad_variance - 2 / click_count, 0))
