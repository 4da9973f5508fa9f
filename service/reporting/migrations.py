"""Migrations of the structs in `reporting.documents`, as pure functions on decoded data."""

from policy_core.analysis.migrations import migrate_regret_state_v1
from policy_core.evidence.migrations import FieldConverters, migrate_fields
from policy_core.planning.state import StateData


def migrate_report_summary_v1(data: StateData) -> StateData:
    """Return the fields of a version 2 `ReportSummary`, which is due for a refresh."""
    return data | {"revenue": None, "experiment": None, "is_complete": False}


def migrate_report_state_v1(data: StateData) -> StateData:
    """Return the fields of a version 2 `ReportState`. Lift needs no state any more."""
    fields = migrate_fields(data, {"ledger": "regret"}, {"ledger": migrate_regret_state_v1})
    del fields["trial"]
    return fields | {"ad_numbers": None}


def migrate_report_details_v1(data: StateData) -> StateData:
    """Return the fields of a version 2 `ReportDetails`."""
    renames = {
        "best_worth": "best_net_reward",
        "priced": "has_prices",
        "ranked_in": "ranking_class",
        "active_ads": "active_ad_count",
    }
    converters: FieldConverters = {"classes": _migrate_classes_v1, "reversal": _migrate_reversal_v1}
    return migrate_fields(data, renames, converters) | {"features": []}


def _migrate_classes_v1(classes: list[StateData]) -> list[StateData]:
    """Version 1 has no counts. They are filled in by the next report."""
    renames = {"worth": "net_reward", "positions": "position_multipliers"}
    counts = {"has_evidence": False, "ad_impressions": [], "logged_pages": 0, "logged_clicks": 0}
    return [migrate_fields(class_data, renames) | counts for class_data in classes]


def _migrate_reversal_v1(data: StateData | None) -> StateData | None:
    renames = {"rival": "other_ad", "wins_in": "higher_in_class", "loses_in": "lower_in_class"}
    return None if data is None else migrate_fields(data, renames)
