"""Adds amounts to tables whose leading columns are the primary key, and whose others are sums."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Double, Table

from service.storage.sql import bulk


def increment_sums(
    connection: Connection,
    table: Table,
    key_columns: Sequence[NDArray[Any]],  # each [rows]; a date is a Unix day
    amounts: NDArray[Any],  # [sum columns, rows]
) -> None:
    """Sum `amounts` by key, and add each nonzero result to its row of `table`."""
    columns = sum_amounts_by_key(key_columns, amounts)
    if len(columns[0]):
        values = {
            name: _convert_column(column, column_type)
            for (name, column_type), column in zip(_get_column_types(table), columns, strict=True)
        }
        bulk.insert_columns(connection, table, values, _build_increment_clause(table))


def sum_amounts_by_key(
    key_columns: Sequence[NDArray[Any]],  # each [rows]
    amounts: NDArray[Any],  # [sum columns, rows]
) -> list[NDArray[Any]]:  # each [distinct keys]
    """Return the key columns and then the sum columns, of the keys that have a nonzero sum."""
    if not amounts.shape[1]:
        return [*key_columns, *amounts]
    keys = np.array([_view_as_integers(column) for column in key_columns])  # [key columns, rows]
    keys = keys[(keys != keys[:, :1]).any(axis=1)]  # a batch usually has one slot and one day
    if not len(keys):
        totals = amounts.sum(axis=1, keepdims=True)  # [sum columns, 1]
        row_count = int(totals.any())
        return [column[:row_count] for column in (*key_columns, *totals)]
    order = np.lexsort(keys[::-1])
    keys = keys.take(order, axis=1)
    is_first = np.ones(len(order), dtype=bool)  # [rows]
    is_first[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    starts = is_first.nonzero()[0]
    sums = np.add.reduceat(amounts.take(order, axis=1), starts, axis=1)  # [sum columns, keys]
    is_changed = sums.any(axis=0)
    first_rows = order[starts[is_changed]]
    return [*(column[first_rows] for column in key_columns), *sums.compress(is_changed, axis=1)]


@cache
def _build_increment_clause(table: Table) -> str:
    """Return an `on_conflict` clause that adds the inserted amounts to the stored ones."""
    assignments = []
    for column in table.columns:
        if column.primary_key:
            continue
        amount = f"excluded.{column.name}"
        total = f"{table.name}.{column.name} + {amount}"
        if isinstance(column.type, Double):  # a retraction of everything leaves no rounding error
            total = f"CASE WHEN abs({total}) < 1e-12 * abs({amount}) THEN 0 ELSE {total} END"
        assignments.append(f"{column.name} = {total}")
    return ", ".join(assignments)


@lru_cache
def format_day(unix_day: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=unix_day)).isoformat()


def _view_as_integers(column: NDArray[Any]) -> NDArray[Any]:
    return column.view(np.int64) if column.dtype == float else column


@cache
def _get_column_types(table: Table) -> list[tuple[str, type]]:
    return [(column.name, column.type.python_type) for column in table.columns]


def _convert_column(column: NDArray[Any], column_type: type) -> Any:
    if column_type is date:
        return list(map(format_day, column.tolist()))
    return column.astype(column_type, copy=False).tolist()
