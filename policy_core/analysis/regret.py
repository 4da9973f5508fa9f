"""Estimated regret: the net reward of the optimal pages minus that of the served pages.

The true CTRs are unknown, so both terms are evaluated under the fitted model. Control pages are
the caller's, and imports were never served, so neither adds regret.
"""

from collections.abc import Sequence
from copy import replace
from typing import NamedTuple

from policy_core.analysis.counted_regret import build_baseline, estimate_counted_regret
from policy_core.analysis.sampled_regret import StratumSample, update_strata
from policy_core.analysis.slot_model import SlotModel, fit_slot_model
from policy_core.analysis.state import CatalogSnapshot, RegretState
from policy_core.analysis.summary import SlotSummary, summarize_model
from policy_core.domain.catalog import Catalog
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations


class SlotAnalysis(NamedTuple):
    summary: SlotSummary
    regret_state: RegretState


def analyze_slot(
    catalog: Catalog,
    counts: Counts,
    state: RegretState | None,
    samples: Sequence[StratumSample] = (),
    observations: Observations | None = None,
) -> SlotAnalysis:
    """Compute the slot's summary and its updated regret state from a single model fit."""
    model = fit_slot_model(catalog, counts, observations)
    return SlotAnalysis(summarize_model(model), _update_from_model(model, state, samples))


def update_regret(
    catalog: Catalog,
    counts: Counts,
    state: RegretState | None,
    samples: Sequence[StratumSample] = (),
    observations: Observations | None = None,
) -> RegretState:
    """Update `state`. Call promptly after a catalog change: `counts` go to the previous catalog."""
    return _update_from_model(fit_slot_model(catalog, counts, observations), state, samples)


def _update_from_model(
    model: SlotModel, state: RegretState | None, samples: Sequence[StratumSample]
) -> RegretState:
    snapshot = CatalogSnapshot.from_catalog(model.catalog)
    state = state or RegretState(snapshot, None, 0.0, 0.0, 0, [])
    if state.catalog == snapshot:
        return _estimate_open_regret(model, state, samples)
    previous_catalog = state.catalog.restore_catalog(model.catalog)
    previous_model = fit_slot_model(previous_catalog, model.counts, model.observations)
    state = _estimate_open_regret(previous_model, state, samples)
    last_index = max((row.through_index for row in state.strata), default=state.finalized_index)
    baseline = build_baseline(model.counts)
    return RegretState(snapshot, baseline, 0.0, state.total_regret, last_index, [])


def _estimate_open_regret(
    model: SlotModel, state: RegretState, samples: Sequence[StratumSample]
) -> RegretState:
    return replace(
        state,
        current_regret=estimate_counted_regret(model, state.baseline),
        strata=update_strata(state.strata, model, samples),
    )
