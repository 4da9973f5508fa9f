"""A slot's time series for the dashboard. Query cost is independent of the series length."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, select, text

from service.storage.sql import bulk
from service.storage.sql.database import Database
from service.storage.sql.schema import phase_changes, snapshots

MAX_CURVE_POINTS = 120
_MAX_PHASE_CHANGES = 6

# For each of the evenly spaced sample times, one index seek finds the last snapshot up to then.
_SELECT_CURVE = text("""
WITH RECURSIVE
  steps(step) AS (SELECT 0 UNION ALL SELECT step + 1 FROM steps WHERE step < :step_count),
  time_range(start_at, end_at) AS (SELECT
    (SELECT min(at) FROM snapshots WHERE slot_id = :slot_id AND at >= :since_ms AND decisions > 0),
    (SELECT max(at) FROM snapshots WHERE slot_id = :slot_id)),
  samples(at) AS (SELECT DISTINCT (
    SELECT max(at) FROM snapshots
    WHERE slot_id = :slot_id AND at <= start_at + (end_at - start_at) * step / :step_count
  ) FROM steps, time_range)
SELECT at, decisions, impressions, clicks, estimated_regret, lift, lift_low, lift_high
FROM snapshots WHERE slot_id = :slot_id AND at IN (SELECT at FROM samples) ORDER BY at
""")


class MetricSnapshot(NamedTuple):
    """A row of `snapshots`: cumulative values at Unix millisecond `at`."""

    at: int
    decisions: int
    impressions: int
    clicks: int
    estimated_regret: float
    lift: float | None
    lift_low: float | None
    lift_high: float | None


class PhaseChange(NamedTuple):
    """A row of `phase_changes`: the policy and phase that took effect at Unix millisecond `at`."""

    at: int
    decisions: int
    policy: str
    phase: str | None


class SnapshotRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load_curve(self, slot_id: int, since_ms: int) -> list[dict[str, Any]]:
        """Return up to MAX_CURVE_POINTS snapshots, from the first with traffic since `since_ms`."""
        parameters = {"slot_id": slot_id, "since_ms": since_ms, "step_count": MAX_CURVE_POINTS - 1}
        rows = await self._database.run_query(
            lambda connection: connection.execute(_SELECT_CURVE, parameters).all()
        )
        return [row._asdict() for row in rows]

    async def load_phase_changes(self, slot_id: int) -> list[dict[str, Any]]:
        """Return the most recent changes of phase or policy, oldest first."""
        query = (
            select(*phase_changes.c[PhaseChange._fields])
            .where(phase_changes.c.slot_id == slot_id)
            .order_by(phase_changes.c.version.desc())
            .limit(_MAX_PHASE_CHANGES)
        )
        rows = await self._database.run_query(lambda connection: connection.execute(query).all())
        return [row._asdict() for row in reversed(rows)]


def insert_snapshot(connection: Connection, slot_id: int, snapshot: MetricSnapshot) -> None:
    on_conflict = bulk.build_overwrite_clause("decisions")
    bulk.insert_rows(connection, snapshots, [(slot_id, *snapshot)], on_conflict)


def insert_phase_change(
    connection: Connection, slot_id: int, state_version: int, phase_change: PhaseChange
) -> None:
    bulk.insert_rows(connection, phase_changes, [(slot_id, state_version, *phase_change)])
