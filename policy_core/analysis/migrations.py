"""Migrations of the structs in `analysis.state`, as pure functions on decoded data."""

from policy_core.evidence.migrations import migrate_fields
from policy_core.planning.state import StateData

_BASELINE_FIELDS_V1 = ("keys", "counts", "decisions")


def migrate_regret_state_v1(data: StateData) -> StateData:
    """Return the fields of a `RegretState`. Version 1 omits a component until it is computed."""
    renames = {"terms": "catalog", "open": "current_regret"}
    fields = migrate_fields(_nest_baseline_v1(data), renames, {"terms": _migrate_catalog_v1})
    del fields["judged"]
    # The next report replaces this stratum with estimates from the retained decisions.
    regret = fields.pop("restricted", 0.0)
    stratum = {"after_index": 0, "through_index": 0, "click_count": 0, "regret": regret}
    finalized_regret = fields.pop("settled", 0.0)
    return fields | {
        "finalized_regret": finalized_regret,
        "finalized_index": 0,
        "strata": [stratum],
    }


def _nest_baseline_v1(data: StateData) -> StateData:
    fields = dict(data)
    baseline = {name: fields.pop(name) for name in _BASELINE_FIELDS_V1 if name in fields}
    return fields | {"baseline": baseline or None}


def _migrate_catalog_v1(data: StateData) -> StateData:
    fields = dict(data)
    fields["max_size"], fields["min_size"], fields["cost_per_ad"] = fields.pop("rules")
    return fields
