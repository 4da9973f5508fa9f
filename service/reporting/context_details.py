"""The context features of a report: whether each matters, and its frequent values."""

from collections import defaultdict
from collections.abc import Sequence

from policy_core.analysis.context_summary import summarize_feature
from policy_core.analysis.slot_model import SlotModel
from service.domain.slot import Slot
from service.reporting.documents import FeatureRecord, FeatureValueRecord
from service.reporting.serialization import serialize_interval
from service.storage.sql.statistics import ContextTotals

MAX_LISTED_VALUES = 12


def build_feature_records(
    slot: Slot, model: SlotModel, totals: Sequence[ContextTotals]
) -> list[FeatureRecord]:
    return [
        _build_feature_record(slot, model, feature, totals)
        for feature in slot.settings.context_features
    ]


def _build_feature_record(
    slot: Slot, model: SlotModel, feature: str, totals: Sequence[ContextTotals]
) -> FeatureRecord:
    rows_by_value: defaultdict[str | None, list[ContextTotals]] = defaultdict(list)
    for row in totals:
        if row.feature == feature and not row.is_pooled:
            rows_by_value[row.value].append(row)
    decisions = {value: sum(row.decisions for row in rows) for value, rows in rows_by_value.items()}
    values = sorted(decisions, key=lambda value: -decisions[value])[:MAX_LISTED_VALUES]
    effects, best_pages = summarize_feature(model, feature, values)
    records = [
        FeatureValueRecord(
            value,
            decisions[value],
            sum(row.clicks for row in rows_by_value[value]),
            sum(row.revenue for row in rows_by_value[value]),
            slot.get_ad_names(best.page.ads) if best else None,
            serialize_interval(best.net_reward) if best else None,
        )
        for value, best in zip(values, best_pages, strict=True)
    ]
    return FeatureRecord(feature, effects, len(decisions), records)
