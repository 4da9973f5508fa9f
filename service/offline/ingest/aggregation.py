"""Aggregation of a scanned log into arrays, by cell or by page. Strings are fetched as hashes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from policy_core.numeric.arrays import Ints, find_key_indices
from service.domain.errors import UserError
from service.offline.ingest.impressions import ImpressionTable
from service.offline.ingest.scan import ROW_AGGREGATES_SQL
from service.offline.workspace import Workspace

type ColumnArrays = dict[str, NDArray[Any]]
"""The fields of `AggregatedRows`, with hashes in `request_index`, `page_class` and `ad`."""

MAX_GROUPS = 20_000_000
MAX_DISTINCT_VALUES = 2_000_000

_PAGE_KEYS = "hash(request) AS request_index, bucket, is_uniform, hash(layout) AS page_class, size"
_CLICK_VALUE_SQL = "if(click, click_value, 0)"
_GROUP_AGGREGATES_SQL = """
    sum(row_count)::BIGINT AS row_count,
    sum(inverse_propensity_sum) AS inverse_propensity_sum,
    sum(inverse_propensity_square_sum) AS inverse_propensity_square_sum,
    min(min_inverse_propensity) AS min_inverse_propensity,
    max(max_inverse_propensity) AS max_inverse_propensity"""


class DistinctValues(NamedTuple):
    """The sorted distinct values of a string field, and their DuckDB hashes."""

    values: list[str]
    hashes: NDArray[np.uint64]  # [values]

    @classmethod
    def from_field(cls, workspace: Workspace, field: str) -> Self:
        query = (
            f"SELECT DISTINCT {field}, hash({field}) FROM parsed_groups WHERE {field} IS NOT NULL"
        )
        _enforce_row_limit(workspace, query, MAX_DISTINCT_VALUES, f"distinct {field}s")
        rows = workspace.fetch_rows(f"{query} ORDER BY 1")
        return cls([row[0] for row in rows], np.array([row[1] for row in rows], np.uint64))

    def map_hashes(self, query_hashes: NDArray[np.uint64], indices: Ints, default: int) -> Ints:
        """Map the hash of `values[i]` to `indices[i]`, and any other hash to `default`."""
        keys = self.hashes.view(np.int64)
        order = keys.argsort()
        key_indices = find_key_indices(query_hashes.view(np.int64), keys[order])
        mapped_indices: Ints = np.append(indices[order], default)[key_indices]
        return mapped_indices


def aggregate_by_cell(
    workspace: Workspace, impressions: ImpressionTable, position_labels: list[int]
) -> ColumnArrays:
    value = f"{_CLICK_VALUE_SQL} AS click_value," if impressions.has_field("value") else ""
    query = f"""
        SELECT {_PAGE_KEYS}, hash(ad) AS ad, coalesce(position, 0) AS position, click,
            {value} {_GROUP_AGGREGATES_SQL}
        FROM parsed_groups WHERE NOT voided AND (position IS NOT NULL OR size = 0) GROUP BY ALL"""
    arrays = _fetch_sorted_arrays(workspace, query)
    arrays["position"] = np.searchsorted(position_labels, arrays["position"])
    arrays["size"][arrays["size"] < 0] = len(position_labels)  # -1 if the log has no sizes
    names = arrays.keys() & {"ad", "position", "click", "click_value"}
    return arrays | {name: arrays[name][:, None] for name in names}


def aggregate_by_page(
    workspace: Workspace, impressions: ImpressionTable, position_labels: list[int]
) -> ColumnArrays:
    """Join the rows of each decision into a page, in a second pass over the file."""
    cell_columns = {"ad": ("hash(ad)", "0"), "click": ("click", "false")}
    if impressions.has_field("value"):
        cell_columns["click_value"] = _CLICK_VALUE_SQL, "0"
    pivot_columns = {
        f"{name}_{position}": f"coalesce(max({sql}) FILTER (position = {label}), {default})"
        for position, label in enumerate(position_labels)
        for name, (sql, default) in cell_columns.items()
    }
    _create_pages_table(workspace, impressions, pivot_columns)
    query = f"""
        SELECT request_index, bucket, is_uniform, page_class, size, {", ".join(pivot_columns)},
            {ROW_AGGREGATES_SQL}
        FROM pages GROUP BY ALL"""
    arrays = _fetch_sorted_arrays(workspace, query)
    positions = np.arange(len(position_labels))
    for name in cell_columns:
        arrays[name] = np.column_stack([arrays.pop(f"{name}_{position}") for position in positions])
    return arrays | {"position": np.broadcast_to(positions, arrays["ad"].shape)}


def fetch_ad_values(workspace: Workspace) -> dict[str, float]:
    """Return each ad's mean click value: of its clicks, else of its rows, else of all clicks."""
    clicked_mean, positive_mean = (
        f"sum(click_value * row_count) FILTER ({rows}) / sum(row_count) FILTER ({rows})"
        for rows in ("click", "click_value > 0")
    )
    return dict(
        workspace.fetch_rows(f"""
            SELECT ad, coalesce({clicked_mean}, {positive_mean},
                (SELECT {clicked_mean} FROM parsed_groups), 1)
            FROM parsed_groups GROUP BY ad""")
    )


def _create_pages_table(
    workspace: Workspace, impressions: ImpressionTable, pivot_columns: dict[str, str]
) -> None:
    table_name = impressions.table.name
    if not (impressions.has_field("decision_id") and impressions.has_field("position")):
        raise UserError(f"{table_name} needs decision_id and position columns to aggregate by page")
    workspace.start_step(f"aggregating {table_name} by page")
    pivot_select_list = ", ".join(f"{sql} AS {name}" for name, sql in pivot_columns.items())
    workspace.connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE pages AS
        SELECT decision_id, {_PAGE_KEYS}, inverse_propensity, {pivot_select_list},
            count(*) AS page_row_count,
            bit_count(bit_or(1::HUGEINT << coalesce(position, 0))) AS position_count
        FROM (
            SELECT {impressions.parsed_select_list}, decision_id, inverse_propensity
            FROM {impressions.row_query})
        WHERE decision_id IS NOT NULL AND NOT voided GROUP BY ALL""")
    invalid_page_query = """
        SELECT decision_id FROM pages
        WHERE page_row_count <> greatest(size, 1) OR position_count <> page_row_count LIMIT 1"""
    for (decision_id,) in workspace.fetch_rows(invalid_page_query):
        raise UserError(
            f"{table_name}: decision {decision_id!r} is not one complete page. It needs one row "
            "per position, all with the same size and page_propensity"
        )


def _fetch_sorted_arrays(workspace: Workspace, query: str) -> ColumnArrays:
    """Sort the groups, so that a seeded result does not depend on the input's row order."""
    workspace.connection.execute(f"CREATE OR REPLACE TEMP TABLE aggregated AS {query}")
    _enforce_row_limit(workspace, "FROM aggregated", MAX_GROUPS, "row groups")
    arrays: dict[str, Any] = workspace.connection.execute(
        "FROM aggregated ORDER BY ALL"
    ).fetchnumpy()
    workspace.connection.execute("DROP TABLE aggregated")
    return arrays


def _enforce_row_limit(workspace: Workspace, query: str, limit: int, description: str) -> None:
    [(row_count,)] = workspace.fetch_rows(f"SELECT count(*) FROM ({query})")
    if row_count > limit:
        raise UserError(f"the log exceeds the limit of {limit:,} {description}: use a subset of it")
