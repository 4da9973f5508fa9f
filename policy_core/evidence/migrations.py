"""Migrations of the structs in `evidence.state`, as pure functions on decoded data."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from policy_core.planning.state import StateData

type FieldConverters = Mapping[str, Callable[[Any], object]]


def migrate_fields(
    data: StateData, renames: Mapping[str, str], converters: FieldConverters = frozendict()
) -> StateData:
    """Rename keys and convert values; both mappings are keyed by the old name.

    Other keys pass through, so that the target struct rejects unknown and missing fields.
    """
    return {
        renames.get(name, name): converters[name](value) if name in converters else value
        for name, value in data.items()
    }


def migrate_evidence_fields_v1(data: StateData) -> StateData:
    """Migrate the `maturing` and `forgetting` fields of a version 1 policy state."""
    return migrate_fields(
        data,
        {"maturing": "delay", "forgetting": "discount"},
        {"maturing": migrate_delay_state_v1, "forgetting": _migrate_discount_state_v1},
    )


def migrate_delay_state_v1(data: StateData) -> StateData | None:
    """Return the fields of a `DelayState`, or None if `data` is empty."""
    if not data:
        return None
    converters: FieldConverters = {"cohorts": _migrate_cohorts_v1, "arrivals": _migrate_arrivals_v1}
    return migrate_fields(data, {"served": "impressions"}, converters)


def _migrate_cohorts_v1(cohorts: list[StateData]) -> list[StateData]:
    renames = {"start": "start_time", "end": "end_time"}
    return [migrate_fields(cohort, renames) for cohort in cohorts]


def _migrate_arrivals_v1(data: StateData) -> StateData:
    renames = {
        "at": "updated_at",
        "heard_at": "last_click_at",
        "batch_at": "last_batch_at",
        "batch_span": "last_batch_span",
    }
    return migrate_fields(data, renames)


def _migrate_discount_state_v1(data: StateData) -> StateData | None:
    if not data:
        return None
    if data.keys() == {"at"}:  # Version 1 omits the arrays until the first discount step.
        empty_totals = np.zeros((2, 0))
        data = data | {"keys": np.zeros(0, np.int64), "totals": empty_totals, "kept": empty_totals}
    return migrate_fields(data, {"at": "updated_at", "kept": "discounted_totals"})
