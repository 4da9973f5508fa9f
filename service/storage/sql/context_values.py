"""The context values that have their own sums: at most MAX_TRACKED_VALUES per feature.

The others share the feature's pooled row. When a feature is full, an untracked value that occurs
in a sampled decision replaces the least frequent one and inherits its weight (the Space-Saving
algorithm of Metwally, Agrawal and El Abbadi), so frequent values stay whatever else is sent.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection, case, delete, func, literal, select
from sqlalchemy.dialects import postgresql, sqlite

from policy_core.numeric.hashing import hash_text
from service.domain.outcomes import DAY_MS
from service.storage.sql import bulk
from service.storage.sql.schema import context_values, daily_context_counts

MAX_TRACKED_VALUES = 1_000
_STALE_AFTER_MS = 30 * DAY_MS
_OVERWRITE_USAGE = bulk.build_overwrite_clause("weight", "last_served_at", "value_count")


class ValueUsage(NamedTuple):
    """The occurrences of one value in a batch."""

    slot_id: int
    feature: str
    value: str | None
    inserted_count: int
    last_served_at: int
    is_sampled: bool


class ValueRow(Struct):
    """A row of `context_values`."""

    id: int
    slot_id: int
    feature: str
    value: str | None
    is_pooled: bool
    tracked_since: int = 0
    """The value's decisions that were served earlier, and their feedback, count as pooled."""
    weight: int = 0
    last_served_at: int = 0
    """In the pooled row: of any of the feature's values."""
    value_count: int = 0
    """In the pooled row: the number of the feature's tracked values."""


def hash_value_id(slot_id: int, feature: str, value: str | None) -> int:
    return hash_text(f"{slot_id} {feature}\0" if value is None else f"{slot_id} {feature}\1{value}")


def track_values(
    connection: Connection, usages: Sequence[ValueUsage]
) -> list[tuple[ValueRow, ValueRow]]:
    """Record `usages`. Return the row of each (the pooled row if untracked), and its pooled row."""
    value_ids = [hash_value_id(*usage[:3]) for usage in usages]
    pool_ids = [hash_text(f"{usage.slot_id} {usage.feature}\2") for usage in usages]
    stored_rows = bulk.select_by_ids(connection, context_values, {*value_ids, *pool_ids})
    rows = {row[0]: ValueRow(*row) for row in stored_rows}
    candidates_by_pool: dict[int, list[ValueRow]] = defaultdict(list)
    for usage, value_id, pool_id in zip(usages, value_ids, pool_ids, strict=True):
        if pool_id not in rows:
            rows[pool_id] = ValueRow(pool_id, usage.slot_id, usage.feature, None, is_pooled=True)
        pool = rows[pool_id]
        row = rows.get(value_id) or ValueRow(value_id, *usage[:3], is_pooled=False)
        row.weight += usage.inserted_count
        row.last_served_at = max(row.last_served_at, usage.last_served_at)
        if value_id in rows:
            continue
        if pool.value_count < MAX_TRACKED_VALUES:
            pool.value_count += 1
            rows[value_id] = row
        elif usage.is_sampled:
            row.tracked_since = pool.last_served_at + 1  # after every decision of earlier batches
            candidates_by_pool[pool_id].append(row)
    for usage, pool_id in zip(usages, pool_ids, strict=True):
        rows[pool_id].last_served_at = max(rows[pool_id].last_served_at, usage.last_served_at)
    _save_rows(connection, list(rows.values()))
    for pool_id, candidates in candidates_by_pool.items():
        _replace_rare_values(connection, rows[pool_id], candidates, rows)
    return [
        (rows.get(value_id, rows[pool_id]), rows[pool_id])
        for value_id, pool_id in zip(value_ids, pool_ids, strict=True)
    ]


def _replace_rare_values(
    connection: Connection, pool: ValueRow, candidates: list[ValueRow], rows: dict[int, ValueRow]
) -> None:
    """Let each candidate replace the value of least weight, in SQL and in `rows`."""
    columns = context_values.c
    is_stale = columns.last_served_at < pool.last_served_at - _STALE_AFTER_MS
    weight = case((is_stale, 0), else_=columns.weight).label("current_weight")
    query = select(weight, columns.id).where(
        columns.slot_id == pool.slot_id, columns.feature == pool.feature, ~columns.is_pooled
    )
    heap = [tuple(row) for row in connection.execute(query.order_by(weight).limit(len(candidates)))]
    heapq.heapify(heap)
    rarest_ids = {value_id for _, value_id in heap}
    for candidate in candidates:
        candidate.weight += heap[0][0]
        heapq.heapreplace(heap, (candidate.weight, candidate.id))
    kept_ids = {value_id for _, value_id in heap}
    _pool_values(connection, pool, rarest_ids - kept_ids)
    for value_id in rarest_ids - kept_ids:
        rows.pop(value_id, None)
    admitted = [candidate for candidate in candidates if candidate.id in kept_ids]
    _save_rows(connection, admitted)
    rows.update((row.id, row) for row in admitted)


def _pool_values(connection: Connection, pool: ValueRow, value_ids: set[int]) -> None:
    """Move the sums of `value_ids` to `pool`, and delete their rows."""
    columns = daily_context_counts.c
    is_evicted = (columns.slot_id == pool.slot_id) & columns.value_id.in_(value_ids)
    amounts = [column for column in columns if not column.primary_key]
    keys = literal(pool.slot_id), literal(pool.id), columns.day, columns.size
    sums = select(*keys, *map(func.sum, amounts)).where(is_evicted).group_by(*keys[2:])
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert = dialect.insert(daily_context_counts).from_select(columns.keys(), sums)
    increments = {column.name: column + insert.excluded[column.name] for column in amounts}
    primary_key = daily_context_counts.primary_key
    connection.execute(insert.on_conflict_do_update(index_elements=primary_key, set_=increments))
    connection.execute(delete(daily_context_counts).where(is_evicted))
    connection.execute(delete(context_values).where(context_values.c.id.in_(value_ids)))


def _save_rows(connection: Connection, rows: list[ValueRow]) -> None:
    bulk.insert_rows(connection, context_values, list(map(astuple, rows)), _OVERWRITE_USAGE)
