"""Converts counts and analysis results from ad and class indices to the names that users see."""

from typing import Any

import numpy as np

from policy_core.actions import get_action_space
from policy_core.analysis.order_test import OrderTestResult
from policy_core.analysis.summary import AdRanking, SlotSummary
from policy_core.domain.catalog import NO_LAYOUT_CLASS
from policy_core.domain.cells import decode_cell_key, strip_position_and_stratum
from policy_core.domain.counts import Counts
from policy_core.numeric.intervals import Interval
from service.domain.slot import Slot
from service.reporting.documents import (
    AdRecord,
    ClassLabel,
    ClassRecord,
    FeatureRecord,
    IntervalRecord,
    ReportDetails,
    ReversalRecord,
)


def serialize_interval(interval: Interval) -> IntervalRecord:
    """Convert `interval`, which may hold numpy scalars, to a record of floats."""
    return IntervalRecord(*map(float, interval))


def serialize_optional_interval(interval: Interval | None) -> IntervalRecord | None:
    return None if interval is None else serialize_interval(interval)


def serialize_best_page(slot: Slot, summary: SlotSummary) -> list[str]:
    """Return no ads if the evidence is too little."""
    return slot.get_ad_names(summary.best_page.ads if summary.best_page else ())


def compute_ctr_by_size(counts: Counts) -> dict[str, float]:
    """Return the observed CTR of each page size that has impressions."""
    impressions = np.bincount(counts.cells.size, counts.impressions)
    clicks = np.bincount(counts.cells.size, counts.clicks)
    sizes = np.flatnonzero(impressions).tolist()
    return {str(size): float(clicks[size] / impressions[size]) for size in sizes}


def serialize_cells(slot: Slot, counts: Counts) -> list[dict[str, Any]]:
    """Return impressions and clicks by ad and size, and also by class for layouts."""
    keys, inverse = np.unique(strip_position_and_stratum(counts.cells.keys), return_inverse=True)
    sums = np.zeros((2, len(keys)), dtype=np.int64)
    np.add.at(sums[0], inverse, counts.impressions)
    np.add.at(sums[1], inverse, counts.clicks)
    columns = (column.tolist() for column in (*decode_cell_key(keys)[:3], *sums))
    return [
        {
            "ad": slot.ad_names[ad] or None,
            "size": size,
            "impressions": impressions,
            "clicks": clicks,
        }
        | ({} if page_class == NO_LAYOUT_CLASS else {"class": slot.get_class_name(page_class)})
        for ad, page_class, size, impressions, clicks in zip(*columns, strict=True)
        if impressions and ad < len(slot.ads)
    ]


def serialize_details(
    slot: Slot, summary: SlotSummary, features: list[FeatureRecord]
) -> ReportDetails:
    """Build the dashboard's view of `summary`."""
    catalog, ranking = slot.catalog, summary.ad_ranking
    class_count = get_action_space(catalog).class_count
    return ReportDetails(
        best_net_reward=serialize_optional_interval(summary.best_net_reward),
        has_prices=bool(
            catalog.cost_per_ad or any(ad.value != 1 for ad in slot.ads if ad.status != "removed")
        ),
        ranking_class=get_class_label(slot, ranking.page_class),
        active_ad_count=len(ranking.ads),
        ranking=_serialize_ranking(slot, summary.estimates.model.counts, ranking),
        class_names=[get_class_label(slot, index + 1) for index in range(class_count)],
        classes=[
            ClassRecord(
                get_class_label(slot, class_summary.page_class),
                slot.get_ad_names(class_summary.best_page.ads),
                serialize_interval(class_summary.net_reward),
                list(map(serialize_interval, class_summary.position_multipliers)),
                class_summary.has_evidence,
                class_summary.ad_impressions,
                class_summary.logged_page_count,
                class_summary.logged_click_count,
            )
            for class_summary in summary.classes
        ],
        reversal=_serialize_reversal(slot, summary.order_test),
        features=features,
    )


def _serialize_ranking(slot: Slot, counts: Counts, ranking: AdRanking) -> list[AdRecord]:
    top_ads, action_space = (
        ranking.ads[: len(ranking.ctrs)].tolist(),
        get_action_space(slot.catalog),
    )
    impressions, clicks = (
        action_space.sum_by_ad_and_class(counts.cells, column)[top_ads].astype(int).tolist()
        for column in (counts.impressions, counts.clicks)
    )
    return [
        AdRecord(slot.ad_names[ad], slot.ads[ad].value, serialize_interval(ctr), *class_counts)
        for ad, ctr, *class_counts in zip(top_ads, ranking.ctrs, impressions, clicks, strict=True)
    ]


def _serialize_reversal(slot: Slot, order_test: OrderTestResult) -> ReversalRecord | None:
    reversal = order_test.reversal
    if reversal is None:
        return None
    return ReversalRecord(
        slot.ad_names[reversal.ad],
        slot.ad_names[reversal.other_ad],
        get_class_label(slot, reversal.higher_in_class),
        get_class_label(slot, reversal.lower_in_class),
        order_test.p_value,
    )


def get_class_label(slot: Slot, page_class: int) -> ClassLabel:
    return slot.classes[page_class - 1] if slot.settings.layouts else page_class
