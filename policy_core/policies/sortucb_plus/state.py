"""Persisted state of `sortucb-plus`, and its migrations."""

from policy_core.evidence.migrations import migrate_evidence_fields_v1, migrate_fields
from policy_core.evidence.state import DelayState, DiscountState
from policy_core.model.migrations import migrate_fit_state_v1, migrate_time_effect_state_v1
from policy_core.model.request.state import RequestFit
from policy_core.model.state import FitState, TimeEffectState
from policy_core.numeric.arrays import Floats
from policy_core.planning.plan import Phase
from policy_core.planning.state import StateData, StateSchema, StateStruct, VersionedState


class PhaseState(StateStruct, frozen=True):
    name: Phase
    round_count: int
    """The round count at the last update."""
    page_fractions: Floats  # [phases], a moving average


class SortUcbPlusState(VersionedState, tag=2, frozen=True):
    delay: DelayState
    discount: DiscountState | None
    time_effects: TimeEffectState
    fit: FitState
    phase: PhaseState
    request_fit: RequestFit | None


def migrate_v1_to_v2(data: StateData) -> StateData:
    return migrate_fields(
        migrate_evidence_fields_v1(data) | {"request_fit": None},
        {"periods": "time_effects", "phases": "phase"},
        {
            "periods": migrate_time_effect_state_v1,
            "fit": migrate_fit_state_v1,
            "phases": _migrate_phase_state_v1,
        },
    )


def _migrate_phase_state_v1(data: StateData) -> StateData:
    renames = {"phase": "name", "rounds": "round_count", "shares": "page_fractions"}
    return migrate_fields(data, renames)


STATE_SCHEMA = StateSchema(SortUcbPlusState, {1: migrate_v1_to_v2})
