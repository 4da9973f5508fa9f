"""The query that downsamples a slot's snapshots."""

import pytest
from sqlalchemy import event

from service.storage.sql import bulk
from service.storage.sql.database import Database
from service.storage.sql.schema import snapshots
from service.storage.sql.snapshots import MAX_CURVE_POINTS, SnapshotRepository
from tests.harness.fixtures import parametrize_stores

START_MS, MINUTE_MS = 1_800_000_000_000, 60_000


@pytest.fixture
def database(stores):
    """Slots 1 and 2 have 20,000 and 200 snapshots, one per minute. The first has no decisions."""
    database = Database(stores.sql_url)
    database.migrate_schema()
    rows = [
        (slot_id, START_MS + index * MINUTE_MS, index, 2 * index, 0, 0.5, None, None, None)
        for slot_id, snapshot_count in {1: 20_000, 2: 200}.items()
        for index in range(snapshot_count)
    ]
    with database.open_transaction() as connection:
        bulk.insert_rows(connection, snapshots, rows)
    yield database
    database.close()


@parametrize_stores("sqlite", "postgresql")
async def test_curve_samples_the_period_at_even_intervals(database):
    async def load_decision_counts(slot_id, since_ms):
        curve = await SnapshotRepository(database).load_curve(slot_id, since_ms)
        return [snapshot["decisions"] for snapshot in curve]

    expected = [1 + 19_998 * index // (MAX_CURVE_POINTS - 1) for index in range(MAX_CURVE_POINTS)]
    assert await load_decision_counts(1, 0) == expected
    assert await load_decision_counts(2, START_MS + 195 * MINUTE_MS) == [195, 196, 197, 198, 199]
    assert await load_decision_counts(2, START_MS + 200 * MINUTE_MS) == []
    assert await load_decision_counts(3, 0) == []


@parametrize_stores("sqlite")
async def test_query_cost_is_independent_of_the_snapshot_count(database):
    progress_calls = []

    @event.listens_for(database.engine, "checkout")
    def set_progress_handler(sqlite_connection, *_):
        sqlite_connection.set_progress_handler(lambda: progress_calls.append(1), 10)

    async def count_instructions(slot_id):
        progress_calls.clear()
        await SnapshotRepository(database).load_curve(slot_id, 0)
        return 10 * len(progress_calls)

    assert await count_instructions(1) < 1.2 * await count_instructions(2)
