"""The counts of `/stats` for a range of days and a context."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from policy_core.analysis.population import match_context
from policy_core.domain.cells import Cells, encode_cell_key
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.observations import Observations
from policy_core.domain.request import Context
from policy_core.numeric.arrays import Floats, Ints
from service.domain.slot import Slot
from service.storage.sql.statistics import CellTotals, SizeTotals


def sum_totals(rows: Sequence[SizeTotals]) -> dict[str, Any]:
    impressions, clicks = sum(row.impressions for row in rows), sum(row.clicks for row in rows)
    return {
        "decisions": sum(row.decisions for row in rows),
        "impressions": impressions,
        "clicks": clicks,
        "ctr": clicks / impressions if impressions else None,
        "revenue": float(sum(row.revenue for row in rows)),
    }


def sum_totals_by_day(rows: Sequence[SizeTotals]) -> list[dict[str, Any]]:
    rows_by_day = defaultdict(list)
    for row in rows:
        rows_by_day[row.day].append(row)
    return [{"day": day, **sum_totals(day_rows)} for day, day_rows in rows_by_day.items()]


def convert_cell_totals(slot: Slot, rows: Sequence[CellTotals]) -> Counts:
    """Return `rows` with ad indices, for summing. A key may repeat."""
    ads = slot.numbering.get_indices(tuple(row.ad for row in rows))
    columns = np.array([row[1:6] for row in rows], dtype=np.int64).reshape(-1, 5)
    page_classes, sizes, positions, impressions, clicks = columns.T
    keys = encode_cell_key(np.array(ads, dtype=np.int64), page_classes, sizes, positions - 1, 0)
    return Counts(Cells(keys), impressions, clicks)


def estimate_context_counts(
    observations: Observations | None, context: Context, totals: Sequence[SizeTotals]
) -> Counts:
    """Return the cells of `context`, given the exact `totals` of its first feature value.

    Observations are sampled and discounted, so they only apportion those totals.
    """
    if not observations:
        return EMPTY_COUNTS
    is_match, in_totals = (
        match_context(observations, context),
        match_context(observations, context[:1]),
    )
    keys, rows = np.unique(observations.cell_keys[is_match], return_inverse=True)
    exact = sum_totals(totals)
    impressions, clicks = (
        np.bincount(rows, column[is_match]) * exact[name] / max(column[in_totals].sum(), 1e-9)
        for name, column in [
            ("impressions", observations.impressions),
            ("clicks", observations.clicks),
        ]
    )
    return Counts(Cells(keys), _round_keeping_sum(impressions), _round_keeping_sum(clicks))


def estimate_context_totals(
    slot: Slot, counts: Counts, cell_totals: Sequence[CellTotals]
) -> dict[str, Any]:
    """Return the totals of estimated `counts`, at each ad's mean revenue per click."""
    sums = np.zeros((2, max(slot.catalog.ad_count, int(counts.cells.ad.max(initial=0)) + 1)))
    ads = slot.numbering.get_indices(tuple(row.ad for row in cell_totals))
    for ad, row in zip(ads, cell_totals, strict=True):
        if ad < sums.shape[1]:
            sums[:, ad] += row.revenue, row.clicks
    revenue = float(counts.clicks @ (sums[0] / np.maximum(sums[1], 1))[counts.cells.ad])
    decision_count = int(counts.impressions[counts.cells.position == 0].sum())
    impressions, clicks = int(counts.impressions.sum()), int(counts.clicks.sum())
    return sum_totals([SizeTotals(None, 0, decision_count, impressions, clicks, revenue, 0.0)])


def _round_keeping_sum(amounts: Floats) -> Ints:
    return np.diff(amounts.cumsum().round(), prepend=0).astype(np.int64)
