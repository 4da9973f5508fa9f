"""Loading of an `InputTable` into an `AggregatedLog`, with the metadata that reports need."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS
from policy_core.domain.cells import CONTROL_GROUP
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.rows import AggregatedRows
from service.domain.errors import UserError
from service.offline.ingest.aggregation import (
    ColumnArrays,
    DistinctValues,
    aggregate_by_cell,
    aggregate_by_page,
    fetch_ad_values,
)
from service.offline.ingest.files import TableReader
from service.offline.ingest.impressions import ImpressionTable, LogView
from service.offline.ingest.log_catalog import LogCatalog
from service.offline.ingest.mapping import map_table
from service.offline.ingest.positions import infer_position_labels
from service.offline.ingest.scan import scan_impressions
from service.offline.ingest.selection import has_only_clicked_pages
from service.offline.ingest.shapes.decision_service import is_event_log
from service.offline.ingest.slot_history import SlotHistory
from service.offline.ingest.tables import InputTable
from service.offline.workspace import Workspace


class LoadedLog(NamedTuple):
    log: AggregatedLog
    source_name: str
    notes: list[str]
    excluded_counts: dict[str, int]
    """The number of excluded decisions, by reason."""
    is_randomized: bool
    is_revenue: bool = False
    is_export: bool = False


def load_log(reader: TableReader, table: InputTable, view: LogView, is_revenue: bool) -> LoadedLog:
    """Validate and aggregate `table`. Unless `is_revenue`, a click has value 1 and ads no cost."""
    workspace = reader.workspace
    workspace.start_step(f"reading {table.name}")
    is_size_fixed = reader.options.fixed_size or is_event_log(table)
    impressions = ImpressionTable(*map_table(reader, table, is_revenue), view, is_size_fixed)
    if is_revenue and not (impressions.is_export or impressions.has_field("value")):
        raise UserError(
            f"--revenue needs the value of each click, and {table.name} has no value column: "
            "pass --column value=NAME, or use --slot or an export"
        )
    notes = scan_impressions(workspace, impressions)
    while (position_labels := infer_position_labels(workspace, impressions)) is None:
        impressions = replace(impressions, ranks_positions=True)
        scan_impressions(workspace, impressions)
    aggregate = aggregate_by_page if view == "page" else aggregate_by_cell
    arrays = aggregate(workspace, impressions, position_labels)
    history = _fetch_slot_history(workspace, table.name) if impressions.is_export else None
    rows, log_catalog = _resolve_hashes(workspace, arrays, history, reader.options.context)
    log = AggregatedLog(
        rows,
        log_catalog.catalog,
        log_catalog.requests,
        log_catalog.ad_names,
        log_catalog.class_names,
        granularity="page" if view == "page" else "cell",
        has_decision_ids=impressions.has_field("decision_id"),
        has_positions=impressions.has_field("position"),
        has_propensities=impressions.propensity_field is not None,
        request_groups=log_catalog.request_groups,
        request_costs=log_catalog.request_costs,
    )
    excluded_counts = {
        "open": history.open_decision_count if history else 0,
        "voided": _count_voided_decisions(workspace),
    }
    if view != "shown":
        log = _exclude_requests(log, log_catalog.exclusion_reasons, excluded_counts)
    if not log.impression_count:
        reasons = ", ".join(
            f"{count:,} {reason}" for reason, count in excluded_counts.items() if count
        )
        raise UserError(f"{table.name} has no usable impressions (excluded: {reasons or 'none'})")
    log = replace(log, has_only_clicked_pages=has_only_clicked_pages(workspace, impressions, log))
    notes += _build_size_notes(impressions, position_labels)
    notes += _build_shape_notes(impressions, position_labels)
    is_randomized = impressions.has_field("propensity") or impressions.has_field("page_propensity")
    if control_count := round(log.count_group_decisions(CONTROL_GROUP)):
        is_randomized = control_count < round(log.decision_count)
        notes.append(f"{control_count:,} control pages count as observational evidence.")
    log = _apply_mean_cost(log) if is_revenue else log.with_unit_values()
    return LoadedLog(
        log, table.name, notes, excluded_counts, is_randomized, is_revenue, impressions.is_export
    )


def _exclude_requests(
    log: AggregatedLog, reasons: list[str | None], excluded_counts: dict[str, int]
) -> AggregatedLog:
    """Drop the rows of the requests that have a reason, and count them in `excluded_counts`."""
    for reason in filter(None, dict.fromkeys(reasons)):
        is_excluded = np.array([item == reason for item in reasons])[log.rows.request_index]
        excluded_counts[reason] = round(log.rows.decision_count[is_excluded].sum())
        log = log.filter_rows(~is_excluded)
    return log


def _apply_mean_cost(log: AggregatedLog) -> AggregatedLog:
    cost_per_ad = log.compute_mean_cost(np.ones(len(log.rows)))
    return replace(log, catalog=replace(log.catalog, cost_per_ad=cost_per_ad))


def _fetch_slot_history(workspace: Workspace, table_name: str) -> SlotHistory:
    query = "SELECT DISTINCT slot_history::VARCHAR FROM raw_groups WHERE slot_history IS NOT NULL"
    values = [value for (value,) in workspace.fetch_rows(query)]
    return SlotHistory.from_column_values(values, table_name)


def _resolve_hashes(
    workspace: Workspace,
    arrays: ColumnArrays,
    history: SlotHistory | None,
    context: Mapping[str, str],
) -> tuple[AggregatedRows, LogCatalog]:
    """Build the log's catalog, and replace the hashes in `arrays` with indices into it."""
    ads, classes, requests = (
        DistinctValues.from_field(workspace, field) for field in ("ad", "layout", "request")
    )
    values = fetch_ad_values(workspace) if "click_value" in arrays else {}
    if history:
        log_catalog = LogCatalog.from_history(
            history, ads.values, classes.values, requests.values, values, context
        )
    else:
        log_catalog = LogCatalog.from_observations(
            ads.values, arrays["size"], requests.values, values
        )
    for name, distinct_values, indices, default in (
        ("ad", ads, log_catalog.ad_indices, NO_AD),
        ("page_class", classes, log_catalog.page_classes, NO_LAYOUT_CLASS),
        ("request_index", requests, np.arange(len(requests.values)), 0),
    ):
        arrays[name] = distinct_values.map_hashes(arrays[name], indices, default)
    return AggregatedRows(**arrays), log_catalog


def _count_voided_decisions(workspace: Workspace) -> int:
    query = "SELECT sum(row_count / greatest(size, 1)) FROM parsed_groups WHERE voided"
    [(decision_count,)] = workspace.fetch_rows(query)
    return round(decision_count or 0)


def _build_size_notes(impressions: ImpressionTable, position_labels: list[int]) -> list[str]:
    if impressions.has_field("size"):
        return []
    if impressions.is_size_inferred:
        return ["The log has no size column, so a page's size is its number of rows."]
    if not impressions.has_field("position"):
        return [
            "The log has no size or position column, so each row is treated as a page of one ad. "
            "If the columns have other names, pass --column size=NAME or position=NAME."
        ]
    size = len(position_labels)
    return [f"The log has no size column, so the size is its number of positions, {size}."]


def _build_shape_notes(impressions: ImpressionTable, position_labels: list[int]) -> list[str]:
    notes = []
    if impressions.ranks_positions:
        notes.append("The positions have gaps, so each page's rows are numbered in their order.")
    elif position_labels[-1] - position_labels[0] >= len(position_labels):
        notes.append(f"The positions labeled {position_labels} are numbered from 1.")
    if impressions.has_totals:
        column = impressions.column_by_field["impressions"]
        notes.append(f"This is a table of totals: {column!r} counts each row's impressions.")
    return notes
