"""Redis and SQL converge after rebuilds, rollbacks and partial failures."""

from dataclasses import replace

import pytest
from sqlalchemy.exc import DBAPIError

from service.domain.errors import StoreUnavailableError
from service.processes.archiver import drain_archive
from service.processes.bootstrap import prepare_stores
from service.serving.counter_cache import CounterCache
from service.storage.archive import Archive
from service.storage.factory import open_redis_client
from service.storage.redis import connections
from service.storage.sql import database
from service.storage.sql.decisions import DecisionRepository
from tests.harness.fixtures import parametrize_stores
from tests.service.storage.builders import create_checkpoint, generate_traffic, reconnect_store

ON_REDIS = parametrize_stores("redis+sqlite", "redis+postgresql")


@parametrize_stores("redis+sqlite", "cluster+postgresql")
async def test_rebuild_preserves_counts_open_decisions_and_unarchived_entries(engine, config):
    await engine.put_slot(min_size=2)
    archived = await generate_traffic(engine)
    await drain_archive(config)
    unarchived = await generate_traffic(engine)
    expected_cells = await engine.get_cells()
    await prepare_stores(config, rebuild=True)
    assert await engine.get_cells() == expected_cells
    for selection in archived[0], unarchived[0]:
        assert await engine.send_feedback(selection, clicked=selection["ads"][:1]) == "duplicate"
        assert await engine.send_feedback(selection, clicked=selection["ads"][1:2]) == "recorded"


@ON_REDIS
@pytest.mark.parametrize("new_count", [0, 1, 30], ids="{} new decisions".format)
async def test_rollback_is_detected_even_if_new_entries_reuse_sequence_numbers(
    engine, config, redis, new_count
):
    await engine.put_slot(min_size=2)
    await generate_traffic(engine)
    restore_checkpoint = create_checkpoint(redis)
    [lost_selection, *_] = await generate_traffic(engine)
    await drain_archive(config)
    restore_checkpoint()
    await generate_traffic(engine, new_count)
    await drain_archive(config)
    totals = await engine.get_totals()
    assert (totals["decisions"], totals["clicks"]) == (20 + new_count, 20 + new_count)
    clicked = lost_selection["ads"][:1]
    assert await engine.send_feedback(lost_selection, clicked=clicked) == "duplicate"


@ON_REDIS
async def test_clicks_before_and_after_rollback_are_merged(engine, config, redis):
    await engine.put_slot(min_size=3)
    selection = await engine.select_page()
    restore_checkpoint = create_checkpoint(redis)
    await engine.send_feedback(selection, clicked=["a"])
    await drain_archive(config)
    restore_checkpoint()
    await reconnect_store(engine)
    assert await engine.send_feedback(selection, clicked=["b"]) == "recorded"
    await drain_archive(config)
    assert (await engine.get_totals())["clicks"] == 2


@ON_REDIS
async def test_stale_stream_does_not_recount_pruned_decisions(engine, config, redis, clock):
    await engine.put_slot()
    await engine.select_page()
    restore_checkpoint = create_checkpoint(redis)
    await generate_traffic(engine, 1)
    await drain_archive(config)
    DecisionRepository(engine.database).prune_expired(clock.get_time_ms() + 4_000_000)
    restore_checkpoint()
    await drain_archive(config)
    await reconnect_store(engine)
    assert (await engine.get_totals())["decisions"] == 2


@ON_REDIS
async def test_stream_is_trimmed_and_every_decision_key_has_a_ttl(engine, config, redis):
    await engine.put_slot()
    await generate_traffic(engine)
    assert await engine.store.get_archive_lag_s() > 0
    await drain_archive(config)
    await drain_archive(config)
    assert await engine.store.get_archive_lag_s() == redis.client.xlen("sortucb:{0}:stream") == 0
    persistent_keys = {
        key.decode() for key in redis.client.scan_iter() if redis.client.ttl(key) < 0
    }
    assert persistent_keys == {f"sortucb:{{0}}:{name}" for name in ("head", "stream", "c:1", "z:1")}


@parametrize_stores("redis+sqlite")
async def test_purge_deletes_only_the_counters_of_deleted_slots(engine, config, redis, clock):
    for name in ("deleted", "retained"):
        await engine.put_slot(name)
        await engine.select_page(name)
    await engine.slot_registry.delete_slot("deleted")
    redis_client = open_redis_client(config)
    await Archive(engine.database, redis_client, clock).purge_deleted_slots()
    await redis_client.close()
    assert set(redis.client.scan_iter("*:[cz]:*")) == {b"sortucb:{0}:c:2", b"sortucb:{0}:z:2"}


@ON_REDIS
async def test_switching_between_sql_store_and_redis_preserves_data(engine_factory, config):
    selection = None
    redis_urls = None, config.redis_url, None, config.redis_url
    for decision_count, redis_url in enumerate(redis_urls, start=1):
        current_config = await prepare_stores(replace(config, redis_url=redis_url))
        engine = await engine_factory(current_config)
        await engine.put_slot(min_size=3)
        if selection:
            assert await engine.send_feedback(selection, clicked=["a"]) == "recorded"
        selection = await engine.select_page()
        assert await engine.get_totals() == {
            "decisions": decision_count,
            "impressions": 3 * decision_count,
            "clicks": decision_count - 1,
        }
        await drain_archive(current_config)


@parametrize_stores("redis+sqlite")
@pytest.mark.parametrize("new_count", [0, 1, 40], ids="{} new decisions".format)
async def test_counter_cache_detects_loss_of_unarchived_writes(engine, config, redis, new_count):
    cache = CounterCache(engine.store, (await engine.put_slot(ads=list("abcdefgh"))).id)
    await generate_traffic(engine)
    await drain_archive(config)
    restore_checkpoint = create_checkpoint(redis)
    await generate_traffic(engine, 20)
    await cache.refresh()
    restore_checkpoint()
    await generate_traffic(engine, new_count)
    actual, expected = (await cache.refresh()).counts, (await engine.get_counter_snapshot()).counts
    assert actual.round_count == 10 + new_count
    assert actual.impressions.tolist() == expected.impressions.tolist()


@parametrize_stores("cluster+postgresql")
async def test_unresponsive_node_does_not_block_archiving_of_other_nodes(
    engine, config, stores, cluster, clock, monkeypatch
):
    monkeypatch.setattr(connections, "TIMEOUT_S", 0.3)
    for index in range(16):
        await engine.put_slot(str(index))
        await engine.select_page(str(index))
    head_key = b"sortucb:{0}:head"
    [suspended_node] = [node for node in cluster.nodes if head_key in node.client.scan_iter()]
    available_partition_count = 16 - len(list(suspended_node.client.scan_iter("*:head")))
    redis_client = open_redis_client(config)
    await redis_client.run_script("get_archive_lag", 0, keys=["stream"])
    suspended_node.suspend()
    try:
        with pytest.raises(StoreUnavailableError):
            await Archive(engine.database, redis_client, clock).archive_batch()
    finally:
        suspended_node.resume()
        await redis_client.close()
    assert stores.execute_sql("SELECT count(*) FROM decisions") == [(available_partition_count,)]


@parametrize_stores("redis+postgresql")
async def test_idle_archiver_loses_its_lock(engine, config, stores, monkeypatch):
    await engine.put_slot()
    await engine.select_page()
    with monkeypatch.context() as patch:
        patch.setattr(database, "IDLE_TRANSACTION_TIMEOUT", "100ms")
        lock = engine.database.acquire_lock("archive-0")
        keep_alive = lock.__enter__()
    await drain_archive(config)
    assert stores.execute_sql("SELECT count(*) FROM decisions") == [(1,)]
    with pytest.raises(DBAPIError):
        keep_alive()
