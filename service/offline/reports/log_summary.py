"""The description of the input log that every report includes."""

from typing import Any

from policy_core.evaluation.dataset import Granularity
from service.offline.ingest.loader import LoadedLog

GRANULARITY_ASSUMPTIONS: dict[Granularity, str] = {
    "cell": "By cell: this assumes that a click depends only on the ad, the page's size or layout, "
    "and the position, and not on the other ads.",
    "page": "By page: this assumes no click model, only that the page propensities are correct.",
}
_EXCLUSION_REASONS = {
    "open": "still open to feedback",
    "voided": "voided by an empty `shown`",
    "other_layouts": "served under earlier layouts",
    "other_rules": "served under earlier groups or an earlier max_per_group",
    "control": "in the control group, whose pages the policy did not select",
}


def format_log_statistics(loaded_log: LoadedLog) -> dict[str, str]:
    counts = _count_log_contents(loaded_log)
    return {label: f"{count:,}" for label, count in counts.items() if count is not None}


def build_log_notes(loaded_log: LoadedLog) -> list[str]:
    exclusion_notes = [
        f"Excluded: {count:,} decision{'s' * (count != 1)} {_EXCLUSION_REASONS[reason]}."
        for reason, count in loaded_log.excluded_counts.items()
        if count
    ]
    return [*loaded_log.notes, *exclusion_notes]


def serialize_log_summary(loaded_log: LoadedLog) -> dict[str, Any]:
    return {**_count_log_contents(loaded_log), "left_out": loaded_log.excluded_counts}


def format_reward_unit(loaded_log: LoadedLog, denominator: str = "decision") -> str:
    return f"{'revenue' if loaded_log.is_revenue else 'clicks'} per {denominator}"


def _count_log_contents(loaded_log: LoadedLog) -> dict[str, int | None]:
    log = loaded_log.log
    return {
        "decisions": round(log.decision_count) if log.has_decision_ids else None,
        "impressions": log.impression_count,
        "clicks": log.click_count,
        "ads": len(log.catalog.active_ads),
    }
