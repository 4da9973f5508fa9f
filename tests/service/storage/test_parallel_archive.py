"""Archivers work on different partitions concurrently, and count each decision once."""

import asyncio
from collections import Counter
from contextlib import closing
from random import Random
from threading import Barrier

import pytest
from msgspec.structs import replace

from policy_core.domain.request import Request
from service.domain.counters import compute_deltas
from service.domain.errors import StoreUnavailableError
from service.storage.archive import Archive
from service.storage.factory import open_redis_client
from service.storage.redis.client import CLUSTER_PARTITION_COUNT
from service.storage.sql import bulk, cursors, schema
from service.storage.sql.database import Database
from service.storage.sql.decisions import LOCK_PARTITION_COUNT, WRITE_LOCK, open_slot_transaction
from tests.harness.fixtures import parametrize_stores
from tests.harness.waiting import wait_until
from tests.service.storage.histories import build_valued_decision, generate_history, store_decisions

COUNT_WAITERS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"


async def run_archiver_once(config, clock):
    """Run one pass as a replica does: with its own thread and connections."""

    async def archive_batch():
        with closing(Database(config.database_url)) as database:
            redis_client = open_redis_client(config)
            try:
                await Archive(database, redis_client, clock).archive_batch(wait=False)
            finally:
                await redis_client.close()

    await asyncio.to_thread(asyncio.run, archive_batch())


@parametrize_stores("cluster+postgresql")
async def test_two_archivers_have_transactions_open_concurrently(
    engine, config, stores, clock, monkeypatch
):
    assert LOCK_PARTITION_COUNT == CLUSTER_PARTITION_COUNT
    for name in "ab":
        await engine.put_slot(name)
        await engine.select_page(name)
    barrier, save_cursor = Barrier(2, timeout=30), cursors.save_cursor

    def save_cursor_after_barrier(*arguments):
        barrier.wait()
        save_cursor(*arguments)

    monkeypatch.setattr(cursors, "save_cursor", save_cursor_after_barrier)
    await asyncio.gather(run_archiver_once(config, clock), run_archiver_once(config, clock))
    assert stores.execute_sql("SELECT sum(served) FROM holdout_sums") == [(2,)]


@parametrize_stores("redis+sqlite", "redis+postgresql")
async def test_locked_partition_is_skipped(engine, config, stores, clock):
    await engine.put_slot()
    await engine.select_page()
    with engine.database.acquire_lock("archive-0"):
        await run_archiver_once(config, clock)
    assert stores.execute_sql("SELECT count(*) FROM decisions") == [(0,)]
    await run_archiver_once(config, clock)
    assert stores.execute_sql("SELECT count(*) FROM decisions") == [(1,)]


@parametrize_stores("cluster+postgresql")
@pytest.mark.parametrize("is_whole_lock", [False, True])
async def test_archiver_waits_for_other_writers_of_its_slot(
    engine, config, stores, clock, is_whole_lock
):
    slot = await engine.put_slot()
    await engine.select_page()
    database = engine.database
    with (
        database.open_transaction(WRITE_LOCK)
        if is_whole_lock
        else open_slot_transaction(database, slot.id)
    ):
        archiving = asyncio.create_task(run_archiver_once(config, clock))
        await asyncio.to_thread(wait_until, lambda: stores.execute_sql(COUNT_WAITERS) == [(1,)])
        assert stores.execute_sql("SELECT count(*) FROM decisions") == [(0,)]
    await archiving
    assert stores.execute_sql("SELECT count(*) FROM decisions") == [(1,)]


@parametrize_stores("sqlite", "postgresql")
async def test_batch_counters_equal_the_sum_of_each_decisions_deltas(engine, stores, clock):
    rng, slots = Random(0), [await engine.put_slot(name) for name in "ab"]
    histories = [
        generate_history(rng, rng.choice(slots), clock.get_time_ms(), decision_id)
        for decision_id in range(300)
    ]
    store_decisions(engine.database, [rng.choice(history) for history in histories[:200]])
    store_decisions(engine.database, [history[-1] for history in histories])
    expected = Counter()
    for *_, decision in histories:
        deltas = compute_deltas(None, decision)
        for key, amount in zip(deltas[::2], deltas[1::2], strict=True):
            expected[decision.slot_id, key] += amount
    rows = stores.execute_sql('SELECT slot_id, "key", value FROM counters')
    assert Counter({(slot_id, key): value for slot_id, key, value in rows}) == expected


@parametrize_stores("sqlite")
async def test_a_slots_observations_do_not_depend_on_the_other_slots_of_its_batch(
    engine, stores, clock
):
    rng, slots = Random(0), [await engine.put_slot(name) for name in "abc"]
    decisions = [
        generate_history(rng, rng.choice(slots), clock.get_time_ms(), decision_id)[-1]
        for decision_id in range(90)
    ]
    request = Request(context=(("section", "sport"),))
    decisions.append(build_valued_decision(await engine.put_slot("d"), 0, 90, request=request))
    store_decisions(engine.database, decisions)
    for slot_id in {decision.slot_id for decision in decisions}:
        own = [decision for decision in decisions if decision.slot_id == slot_id]
        store_decisions(engine.database, [replace(copy, id=copy.id + 100) for copy in own])
        query = "SELECT body FROM observation_chunks WHERE slot_id = :slot_id"
        shared_chunk, own_chunk = stores.execute_sql(query, slot_id=slot_id)
        assert shared_chunk == own_chunk


@parametrize_stores("redis+sqlite", "redis+postgresql")
async def test_failed_bulk_insert_is_a_store_error_and_writes_nothing(engine, stores):
    rows = [(partition, "epoch", 0, "token") for partition in (50, 51, 51)]
    with pytest.raises(StoreUnavailableError), engine.database.open_transaction() as connection:
        bulk.insert_rows(connection, schema.cursors, rows)
    assert stores.execute_sql("SELECT count(*) FROM cursors WHERE part >= 50") == [(0,)]
