"""The bound on the number of context values that have their own sums."""

from itertools import batched
from random import Random

import pytest

from policy_core.domain.request import Request
from service.domain.outcomes import DAY_MS
from service.storage.sql import context_values
from service.storage.sql.statistics import StatisticsRepository
from tests.harness.fixtures import parametrize_stores
from tests.service.storage.histories import add_feedback, build_valued_decision, store_decisions

pytestmark = parametrize_stores("sqlite", "postgresql")
VALUE_LIMIT = 10


@pytest.fixture(autouse=True)
def lower_value_limit(monkeypatch):
    monkeypatch.setattr(context_values, "MAX_TRACKED_VALUES", VALUE_LIMIT)


def store_values(engine, slot, values, start_ms):
    """Store one decision per value, slightly out of order, and return them."""
    rng = Random(0)
    decisions = [
        build_valued_decision(
            slot, time_ms + rng.randrange(50), time_ms, request=Request(context=(("user", value),))
        )
        for time_ms, value in enumerate(values, start=start_ms)
    ]
    for batch in batched(decisions, 200, strict=False):
        store_decisions(engine.database, batch)
    return decisions


async def test_unique_values_neither_grow_the_tables_nor_displace_frequent_ones(engine, stores):
    slot, rng = await engine.put_slot(), Random(0)
    values = [f"user-{index}" for index in range(200)]  # these fill the feature first
    values += [rng.choice(["DE", "FR", "US", f"id-{index}", f"{index}"]) for index in range(4000)]
    decisions = store_values(engine, slot, values, 1)
    store_decisions(engine.database, [add_feedback(decision, (1,)) for decision in decisions])

    rows = await StatisticsRepository(engine.database).load_context_totals(slot.id)
    for table in ("context_values", "daily_context_counts"):
        assert stores.execute_sql(f"SELECT count(*) FROM {table}")[0][0] <= VALUE_LIMIT + 1
    assert sum(row.decisions for row in rows) == len(values)
    # Each click reached the row of its impression, through every admission and eviction.
    assert all(row.clicks == row.impressions for row in rows)
    counts = {row.value: row.decisions for row in rows}
    for value in ("DE", "FR", "US"):
        assert 0.7 * values.count(value) < counts[value] <= values.count(value)


async def test_new_values_replace_frequent_ones_that_are_no_longer_sent(engine):
    slot = await engine.put_slot()
    store_values(engine, slot, [f"old-{index % VALUE_LIMIT}" for index in range(3000)], 1)
    store_values(engine, slot, ["a", "b", "c"] * 200, 31 * DAY_MS)
    rows = await StatisticsRepository(engine.database).load_context_totals(slot.id)
    assert {"a", "b", "c"} < {row.value for row in rows}
    assert sum(row.decisions for row in rows) == 3600
