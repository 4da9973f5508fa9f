"""The sums that migration 0003 computes from the data of release 0.1.0."""

from contextlib import closing

import numpy as np
import pytest

from service.domain.counters import compute_net_totals
from service.storage.sql.counters import load_changed_counters, load_summary_counters
from service.storage.sql.database import Database
from service.storage.sql.decision_rows import decode_row
from service.storage.sql.decision_samples import DecisionSampler
from service.storage.sql.released_decisions import build_value_resolver
from service.storage.sql.statistics import StatisticsRepository
from tests.harness.fixtures import parametrize_stores
from tests.released.test_released_formats import restore_sql
from tests.service.storage import histories
from tests.service.storage.histories import add_feedback, index_rows, store_decisions

pytestmark = parametrize_stores("sqlite", "postgresql")
PRICED_SLOT_ID = 9


@pytest.fixture
def database(stores):
    """The released data, before migration."""
    restore_sql(stores, "postgresql.sql.gz" if stores.database_url else "sqlite.sql.gz")
    with closing(Database(stores.sql_url)) as database:
        yield database


def load_decisions(database, slot_id):
    with database.open_connection() as connection:
        rows = connection.exec_driver_sql(f"SELECT * FROM decisions WHERE slot_id = {slot_id}")
        return list(map(build_value_resolver(connection), map(decode_row, rows.all())))


def assert_sums_are_close(actual, expected):
    assert actual == {key: pytest.approx(amounts) for key, amounts in expected.items()}


async def assert_sums_match_decisions(database, slot_id):
    decisions, statistics = load_decisions(database, slot_id), StatisticsRepository(database)
    for rows, key_length, compute_expected in (
        (await statistics.load_totals(slot_id, by_day=True), 2, histories.compute_size_totals),
        (await statistics.load_cells(slot_id), 4, histories.compute_cell_totals),
        (await statistics.load_holdout_sums(slot_id), 3, histories.compute_holdout_sums),
    ):
        assert_sums_are_close(index_rows(rows, key_length), compute_expected(decisions))


async def test_stored_decisions_are_summed_at_the_values_of_their_revisions(database, stores):
    query = "SELECT count(DISTINCT value) FROM ad_revisions WHERE slot_id = :id GROUP BY ad"
    assert max(stores.execute_sql(query, id=PRICED_SLOT_ID)) > (1,)
    database.migrate_schema()
    for (slot_id,) in stores.execute_sql("SELECT id FROM slots"):
        await assert_sums_match_decisions(database, slot_id)
    decisions = load_decisions(database, PRICED_SLOT_ID)
    expected_ids = {decision.id for decision in decisions if decision.request.has_features}
    sampler, rng = DecisionSampler(database), np.random.default_rng(0)
    sample, last_index = await sampler.sample_decisions(PRICED_SLOT_ID, 10_000, rng)
    assert {decision.id for decision in sample} == expected_ids
    assert last_index == len(expected_ids) > 0


async def test_feedback_on_released_rows_keeps_the_sums_exact(database, stores):
    database.migrate_schema()
    with database.open_connection() as connection:
        cursor = load_changed_counters(connection, PRICED_SLOT_ID).cursor
    decisions = load_decisions(database, PRICED_SLOT_ID)
    store_decisions(
        database,
        [
            add_feedback(decision, decision.ads, None if decision.shown is not None else shown)
            for decision in decisions
            for shown in [decision.ads[1:]]
        ],
    )
    await assert_sums_match_decisions(database, PRICED_SLOT_ID)
    assert stores.execute_sql("SELECT count(*) FROM observation_chunks") == [(0,)]
    with database.open_connection() as connection:
        assert len(load_changed_counters(connection, PRICED_SLOT_ID, cursor.sequence).keys)


@pytest.mark.parametrize("pruned_condition", ["id % 2 = 0", "1 = 1"])
async def test_pruned_decisions_count_at_the_oldest_known_values(
    database, stores, pruned_condition
):
    # Slot 1 served every decision at value 1 and cost 0. It then gets value 10 and cost 0.5.
    stores.execute_sql("UPDATE ads SET value = 10 WHERE slot_id = 1")
    stores.execute_sql(
        "INSERT INTO ad_revisions SELECT 1, ad, 999, 10, status FROM ads WHERE slot_id = 1"
    )
    stores.execute_sql(
        "INSERT INTO slot_revisions SELECT 1, 999, replace(settings, :old, :new) "
        "FROM slot_revisions WHERE slot_id = 1 AND revision = 1",
        old='"cost_per_ad":0.0',
        new='"cost_per_ad":0.5',
    )
    stores.execute_sql("UPDATE slots SET revision = 999 WHERE id = 1")
    stores.execute_sql(f"DELETE FROM decisions WHERE {pruned_condition}")
    database.migrate_schema()
    statistics = StatisticsRepository(database)
    with database.open_connection() as connection:
        counters_by_slot = load_summary_counters(connection, range(1, PRICED_SLOT_ID + 1))
    for slot_id, counters in counters_by_slot.items():
        sums = np.sum([row[2:5] for row in await statistics.load_totals(slot_id)], axis=0)
        assert sums.tolist() == list(compute_net_totals(counters).values())
    value, cost_per_ad = (10, 0.5) if pruned_condition == "1 = 1" else (1, 0)
    for row in await statistics.load_totals(1):
        expected = row.clicks * value, row.impressions * cost_per_ad
        assert (row.revenue, row.cost) == pytest.approx(expected)
    holdout_sums = await statistics.load_holdout_sums(1)
    assert sum(row.served for row in holdout_sums) == len(load_decisions(database, 1))
