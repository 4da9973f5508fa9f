"""Decisions in SQL, as written by the archiver and by the SQL store."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
from sqlalchemy import Connection, delete, func, select, update

from service.domain.decision import MIN_RETENTION_MS, Decision, merge_decisions
from service.domain.outcomes import Outcomes, transpose_decisions
from service.storage.base import DecisionChange
from service.storage.sql import bulk
from service.storage.sql.context_sums import update_context_sums
from service.storage.sql.counters import update_counters
from service.storage.sql.daily_sums import update_daily_sums
from service.storage.sql.database import Database
from service.storage.sql.decision_rows import decode_row, encode_columns
from service.storage.sql.decision_samples import assign_sample_indices
from service.storage.sql.observation_writer import append_observations
from service.storage.sql.released_decisions import build_value_resolver
from service.storage.sql.schema import decisions, installation, slots

WRITE_LOCK = "history"
"""Held by every transaction that writes decisions: whole, or for the partition of its slots."""
LOCK_PARTITION_COUNT = 16
"""A slot is in partition `slot_id % LOCK_PARTITION_COUNT` of WRITE_LOCK, as in a Redis Cluster."""

_READ_BATCH_SIZE = 2_000
_PRUNE_BATCH_SIZE = 20_000
_OVERWRITE_FEEDBACK = bulk.build_overwrite_clause("shown", "clicked", "delays")


class DecisionRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load_by_id(self, decision_id: int) -> Decision | None:
        decisions_by_id = await self._database.run_query(
            lambda connection: load_decisions(connection, [decision_id])
        )
        return decisions_by_id.get(decision_id)

    async def resolve_values(self, decision: Decision) -> Decision:
        """Return `decision` with its `values`. Only one of release 0.1.0 needs a query."""
        if decision.values is not None:
            return decision
        return await self._database.run_query(
            lambda connection: build_value_resolver(connection)(decision)
        )

    def prune_expired(self, before_ms: int) -> None:
        """Delete the decisions that expired before `before_ms`, but not their counts. Blocking."""
        columns = decisions.c
        first_expiry = select(func.min(columns.expires_at)).where(columns.slot_id == slots.c.id)
        query = select(slots.c.id).where(first_expiry.scalar_subquery() < before_ms)
        with self._database.open_connection() as connection:
            slot_ids = connection.scalars(query).all()
        for slot_id in slot_ids:
            while True:
                with open_slot_transaction(self._database, slot_id) as connection:
                    if _prune_batch(connection, slot_id, before_ms) < _PRUNE_BATCH_SIZE:
                        break


def open_slot_transaction(database: Database, slot_id: int) -> AbstractContextManager[Connection]:
    """Open a transaction that excludes every other writer of the slot's decisions and sums."""
    return database.open_transaction(WRITE_LOCK, slot_id % LOCK_PARTITION_COUNT)


def load_decisions(connection: Connection, decision_ids: Iterable[int]) -> dict[int, Decision]:
    """Return the stored decisions by id, omitting those that are absent."""
    rows = bulk.select_by_ids(connection, decisions, decision_ids)
    return {row[0]: decode_row(row) for row in rows}


def write_changes(connection: Connection, changes: Sequence[DecisionChange]) -> None:
    """Write each new value, and apply its deltas to the counters and to every statistic.

    Requires WRITE_LOCK. Only the rows of the changed slots are written.
    """
    if not changes:
        return
    # A row of release 0.1.0 has no observations to which its feedback could be added.
    unobserved_ids = {old.id for old, _ in changes if old is not None and old.values is None}
    if any(new.values is None for _, new in changes):
        resolve_values = build_value_resolver(connection)
        changes = [(old and resolve_values(old), resolve_values(new)) for old, new in changes]
    outcomes = Outcomes(changes)
    _write_rows(connection, outcomes)
    sequences_by_slot = update_counters(connection, outcomes)
    update_daily_sums(connection, outcomes)
    if any(outcomes.has_features):
        update_context_sums(connection, outcomes)
        is_observed = np.array(outcomes.has_features)  # [decisions]
        if unobserved_ids:
            is_observed &= ~np.isin(outcomes.build_column("id"), list(unobserved_ids))
        append_observations(connection, outcomes, is_observed, sequences_by_slot)


def upsert_decisions(connection: Connection, copies: Iterable[Decision]) -> None:
    """Merge `copies` into the table. Idempotent and order-independent. Requires WRITE_LOCK."""
    incoming: dict[int, Decision] = {}
    for copy in copies:
        earlier_copy = incoming.get(copy.id)
        incoming[copy.id] = copy if earlier_copy is None else merge_decisions(earlier_copy, copy)
    stored = load_decisions(connection, incoming)
    pruned_before = connection.exec_driver_sql(
        "SELECT pruned_before FROM installation"
    ).scalar_one()
    changes: list[DecisionChange] = []
    for copy in incoming.values():
        old = stored.get(copy.id)
        if old is None:
            if copy.expires_at >= pruned_before:  # otherwise it was already counted and pruned
                changes.append((None, copy))
        elif (new := merge_decisions(old, copy)) is not old:
            changes.append((old, new))
    write_changes(connection, changes)


def stream_retained_decisions(
    connection: Connection, slot_id: int, now_ms: int
) -> Iterator[list[Decision]]:
    """Yield batches of the slot's decisions whose `retained_until` is after `now_ms`."""
    query = select(decisions).where(
        decisions.c.slot_id == slot_id, decisions.c.expires_at > now_ms - MIN_RETENTION_MS
    )
    with connection.execute(query.execution_options(yield_per=_READ_BATCH_SIZE)) as result:
        for rows in result.partitions():
            batch = map(decode_row, rows)
            yield [decision for decision in batch if decision.retained_until > now_ms]


def _write_rows(connection: Connection, outcomes: Outcomes) -> None:
    if inserted_count := outcomes.inserted_count:
        fields = {name: values[:inserted_count] for name, values in outcomes.fields.items()}
        fields["sample_index"] = assign_sample_indices(connection, outcomes)
        bulk.insert_columns(connection, decisions, encode_columns(fields))
    if updated := outcomes.decisions[inserted_count + 1 :: 2]:
        columns = encode_columns(transpose_decisions(updated))
        bulk.insert_columns(connection, decisions, columns, _OVERWRITE_FEEDBACK)


def _prune_batch(connection: Connection, slot_id: int, before_ms: int) -> int:
    is_expired = (decisions.c.slot_id == slot_id) & (decisions.c.expires_at < before_ms)
    batch_ids = select(decisions.c.id).where(is_expired).limit(_PRUNE_BATCH_SIZE)
    row_count = connection.execute(delete(decisions).where(decisions.c.id.in_(batch_ids))).rowcount
    if row_count:
        is_outdated = installation.c.pruned_before < before_ms
        connection.execute(update(installation).where(is_outdated).values(pruned_before=before_ms))
    return row_count
