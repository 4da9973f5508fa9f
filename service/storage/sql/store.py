"""The store used without Redis: each batch is one SQL transaction."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, literal, select

from service.domain.decision import Decision
from service.storage.base import CounterCursor, CounterPage, DecisionChange
from service.storage.sql import counters, decisions
from service.storage.sql.database import Database


class SqlStore:
    """Implements `Store`."""

    partition_count = 1
    timeout_s = 1.0

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read_decisions(
        self, partition: int, decision_ids: Collection[int]
    ) -> dict[int, Decision]:
        return await self._database.run_query(
            lambda connection: decisions.load_decisions(connection, decision_ids)
        )

    async def commit_changes(self, partition: int, changes: Sequence[DecisionChange]) -> set[int]:
        def compare_and_set(connection: Connection) -> set[int]:
            stored = decisions.load_decisions(connection, (new.id for _, new in changes))
            conflicting_ids = {
                new.id
                for old, new in changes
                if _get_version(stored.get(new.id)) != _get_version(old)
            }
            accepted_changes = [change for change in changes if change[1].id not in conflicting_ids]
            decisions.write_changes(connection, accepted_changes)
            return conflicting_ids

        return await self._database.run_transaction(compare_and_set, decisions.WRITE_LOCK)

    async def read_counters(self, slot_id: int, cursor: CounterCursor) -> CounterPage:
        return await self._database.run_query(
            lambda connection: counters.load_changed_counters(connection, slot_id, cursor.sequence)
        )

    async def read_summary_counters(self, slot_ids: Collection[int]) -> dict[int, dict[int, int]]:
        return await self._database.run_query(
            lambda connection: counters.load_summary_counters(connection, slot_ids)
        )

    async def get_archive_lag_s(self) -> float:
        await self._database.run_query(lambda connection: connection.scalar(select(literal(1))))
        return 0.0

    async def probe_write(self) -> None:
        await self._database.probe_write()

    async def close(self) -> None:
        """Do nothing: the caller owns the `Database`."""


def _get_version(decision: Decision | None) -> int | None:
    return None if decision is None else decision.version
