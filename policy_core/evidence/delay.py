"""Estimate the click-delay distribution, and the impressions whose clicks are still pending."""

import numpy as np

from policy_core.domain.counts import DELAY_EDGES, Counts
from policy_core.evidence.arrivals import (
    compute_effective_ages,
    create_arrival_state,
    update_arrivals,
)
from policy_core.evidence.cohorts import append_cohort, compact_cohorts
from policy_core.evidence.config import DelayConfig
from policy_core.evidence.state import DelayState
from policy_core.numeric.arrays import Floats, find_key_indices, reindex_by_key

_LOWER_EDGES = np.append(0.0, DELAY_EDGES[:-1])
_QUADRATURE_NODES = np.linspace(1 / 8, 7 / 8, 4)
"""A cohort is modeled as equal parts served at these fractions of its span."""


def has_only_instant_clicks(counts: Counts) -> bool:
    """Return whether there are clicks, and all of them are in the first delay bucket."""
    return not counts.delays[1:].any() and bool(counts.clicks.any())


def compute_max_delay(counts: Counts, multiplier: float) -> float:
    """Return the age at which an impression counts as unclicked.

    It is `multiplier` times the upper edge of the last non-empty bucket, or else of the last one.
    """
    observed_edges = DELAY_EDGES[counts.delays > 0]
    return float(multiplier * (observed_edges if len(observed_edges) else DELAY_EDGES).max())


def update_delay_state(
    state: DelayState | None, counts: Counts, now: float, config: DelayConfig, *, conservative: bool
) -> DelayState:
    """Record the impressions served and the clicks received since `state`.

    With no `state`, existing impressions are mature or, if `conservative`, served at `now`.
    """
    keys = counts.cells.keys
    previous_time = now if state is None else state.arrivals.updated_at
    now = max(now, previous_time)
    initial_arrivals = create_arrival_state(counts.delays, now)
    if not config.enabled or has_only_instant_clicks(counts) or not (state or conservative):
        return DelayState(keys, counts.impressions, (), initial_arrivals)
    if state is None:
        state = DelayState(keys, np.zeros_like(counts.impressions), (), initial_arrivals)
    deltas = counts.impressions - reindex_by_key(state.impressions, state.keys, keys)
    arrivals = update_arrivals(state.arrivals, counts.delays, now, config)
    cohorts = compact_cohorts(
        append_cohort(state.cohorts, keys, deltas, previous_time, now),
        now,
        max_age=compute_max_delay(counts, config.max_delay_multiplier),
        max_span_ratio=config.max_cohort_span_ratio,
        boundary_time=arrivals.last_batch_at,
    )
    return DelayState(keys, counts.impressions, cohorts, arrivals)


def estimate_pending_impressions(
    state: DelayState, counts: Counts, config: DelayConfig, *, conservative: bool
) -> Floats:  # [cells]
    """Sum impressions weighted by P(delay > age); an upper bound if `conservative`.

    The delay histogram is right-censored: a long delay is observable only on an old impression.
    So each bucket's clicks are divided by the expected clicks of the impressions old enough for
    it. Those depend on the CTRs, which depend on the delay, so the two are estimated alternately.
    """
    cohorts, cell_count = state.cohorts, len(counts.cells)
    unelapsed = _compute_unelapsed_fractions(state, config, conservative=conservative)
    keys = np.concatenate([cohort.keys for cohort in cohorts])
    impressions = np.concatenate([cohort.impressions for cohort in cohorts])
    cell_indices = find_key_indices(keys, counts.cells.keys)
    cohort_indices = np.arange(len(cohorts)).repeat([len(cohort.keys) for cohort in cohorts])
    pending = np.zeros(cell_count)
    for _ in range(config.iteration_count):
        ctrs = _estimate_smoothed_ctrs(counts, counts.impressions - pending)
        expected_clicks = impressions * np.append(ctrs, 0)[cell_indices]
        cohort_clicks = np.bincount(cohort_indices, expected_clicks, len(cohorts))
        total_clicks = max(counts.impressions @ ctrs, cohort_clicks.sum(), 1e-9)
        exposure = total_clicks - cohort_clicks @ unelapsed  # [buckets]
        masses = counts.delays / np.maximum(exposure, config.min_exposure_fraction * total_clicks)
        survival = unelapsed @ masses / masses.sum()  # [cohorts]
        weighted_impressions = impressions * survival[cohort_indices]
        pending = np.bincount(cell_indices, weighted_impressions, cell_count + 1)[:-1].astype(float)
    return pending


def _compute_unelapsed_fractions(
    state: DelayState, config: DelayConfig, *, conservative: bool
) -> Floats:  # [cohorts, buckets]
    """Return the fraction of each delay bucket that exceeds each cohort's age.

    If `conservative`, a cohort is served at its end time and clicks arrive at their upper edge.
    """
    starts, ends = np.array([(cohort.start_time, cohort.end_time) for cohort in state.cohorts]).T
    nodes = 1 if conservative else _QUADRATURE_NODES
    served_at = starts[:, None] + (ends - starts)[:, None] * nodes  # [cohorts, nodes]
    ages = compute_effective_ages(state.arrivals, served_at, config, conservative=conservative)
    fractions = ((DELAY_EDGES - ages[:, :, None]) / (DELAY_EDGES - _LOWER_EDGES)).clip(0, 1)
    mean_fractions = (np.ceil(fractions) if conservative else fractions).mean(axis=1)
    mean_fractions[:, 0] = 0
    return np.asarray(mean_fractions)


def _estimate_smoothed_ctrs(counts: Counts, mature_impressions: Floats) -> Floats:  # [cells]
    """Shrink each cell's CTR toward its ad's, and that toward the slot's, by one pseudo-click."""
    ads, clicks = counts.cells.ad, counts.clicks.clip(min=0)
    impressions = mature_impressions.clip(min=0)
    overall_ctr = (clicks.sum() + 1) / (impressions.sum() + 1)
    ad_ctrs = (np.bincount(ads, clicks) + 1) / (np.bincount(ads, impressions) + 1 / overall_ctr)
    return np.asarray((clicks + 1) / (impressions + 1 / ad_ctrs[ads]))
