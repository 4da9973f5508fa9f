"""Every store counts decisions and feedback exactly, including under concurrent replicas."""

import asyncio
from collections import Counter

from policy_core.domain.cells import Stratum
from service.domain import counters
from service.domain.counters import Total
from service.processes.archiver import drain_archive
from service.processes.bootstrap import prepare_stores
from service.serving.counter_cache import CounterCache
from service.storage.redis import connections
from tests.service.storage.builders import build_decision


async def test_impressions_are_counted_at_select_and_clicks_at_feedback(engine, selection):
    first_ad, second_ad, third_ad = selection["ads"]
    assert await engine.get_totals() == {"decisions": 1, "impressions": 3, "clicks": 0}
    assert await engine.send_feedback(selection, clicked=[second_ad]) == "recorded"
    assert await engine.get_cells() == {
        (first_ad, 3, 1): (1, 0),
        (second_ad, 3, 2): (1, 1),
        (third_ad, 3, 3): (1, 0),
    }


async def test_concurrent_duplicate_feedback_is_counted_once(engine, second_engine, selection):
    replicas = (engine, second_engine) * 20
    requests = [replica.send_feedback(selection, clicked=["a"]) for replica in replicas]
    assert Counter(await asyncio.gather(*requests)) == {"recorded": 1, "duplicate": 39}
    assert (await engine.get_totals())["clicks"] == 1


async def test_concurrent_distinct_clicks_are_all_counted(engine, second_engine):
    await engine.put_slot(min_size=3)
    replicas = (engine, second_engine) * 50
    selections = await asyncio.gather(*(replica.select_page() for replica in replicas))
    requests = [
        replica.send_feedback(selection, clicked=[ad])
        for selection in selections
        for replica, ad in ((engine, "a"), (second_engine, "b"))
    ]
    assert set(await asyncio.gather(*requests)) == {"recorded"}
    assert await second_engine.get_totals() == {"decisions": 100, "impressions": 300, "clicks": 200}


async def test_shown_reassigns_cells_and_retracts_clicks_on_unshown_ads(engine, selection):
    await engine.send_feedback(selection, clicked=["a", "b"])
    assert await engine.send_feedback(selection, shown=["c", "a"]) == "recorded"
    assert await engine.get_cells() == {("c", 2, 1): (1, 0), ("a", 2, 2): (1, 1)}
    totals = (await engine.get_counter_snapshot()).totals
    assert (totals[Total.CLICKS], totals[Total.RETRACTED_CLICKS]) == (2, 1)
    _, decision = await engine.get_decision(selection["decision_id"])
    assert len(decision.clicked) == 2


async def test_exactly_one_of_two_conflicting_shown_lists_is_recorded(
    engine, second_engine, selection
):
    results = await asyncio.gather(
        engine.send_feedback(selection, shown=["a"]),
        second_engine.send_feedback(selection, shown=["b"]),
    )
    assert set(results) == {"recorded", "shown_conflict"}
    assert (await engine.get_totals())["impressions"] == 1


async def test_empty_shown_voids_the_decision(engine, selection):
    await engine.send_feedback(selection, shown=[], clicked=["a"])
    assert await engine.get_totals() == {"decisions": 0, "impressions": 0, "clicks": 0}
    assert await engine.get_cells() == {}


async def test_click_delay_is_recorded_and_late_feedback_is_rejected(engine, selection, clock):
    clock.offset_s = 3000
    assert await engine.send_feedback(selection, clicked=["a"]) == "recorded"
    clock.offset_s = 3601
    assert await engine.send_feedback(selection, clicked=["b"]) == "window_closed"
    counts, totals = await engine.get_counter_snapshot()
    assert counts.delays.nonzero()[0].tolist() == [16]  # from 2,048 to 4,096 seconds
    assert totals[Total.DELAY_MS] >= 3_000_000


async def test_incremental_counter_reads_equal_a_full_read(engine):
    slot = await engine.put_slot(ads=list(map(str, range(400))), max_size=8, policy="uniform")
    cache = CounterCache(engine.store, slot.id)
    for _ in range(3):
        selections = await asyncio.gather(*(engine.select_page() for _ in range(400)))
        requests = [
            engine.send_feedback(selection, clicked=selection["ads"][:1])
            for selection in selections
        ]
        await asyncio.gather(*requests)
        actual = (await cache.refresh()).counts
        expected = (await engine.get_counter_snapshot()).counts
        assert actual.cells.keys.tolist() == expected.cells.keys.tolist()
        assert actual.impressions.tolist() == expected.impressions.tolist()
        assert actual.clicks.tolist() == expected.clicks.tolist()
    assert len(expected.cells) > 2000
    assert expected.clicks.sum() == 1200


async def test_counts_are_isolated_by_slot(engine, second_engine):
    names = [f"{{slot}}:{index}" for index in range(20)]
    slot_ids = [(await engine.put_slot(name)).id for name in names]
    await asyncio.gather(
        *(second_engine.select_page(name) for index, name in enumerate(names) for _ in range(index))
    )
    summaries = await engine.store.read_summary_counters(slot_ids)
    assert [summaries[slot_id].get(Total.DECISIONS, 0) for slot_id in slot_ids] == list(range(20))


async def test_63_bit_counter_keys_are_stored_exactly(engine, config, stores, clock, monkeypatch):
    stratum = Stratum(segment_index=2**19 - 1, group_index=31)
    assert stratum.key.bit_length() == 63
    monkeypatch.setattr(counters, "_encode_stratum_key", lambda *_: stratum.key)
    monkeypatch.setattr(counters, "_compute_page_deltas", counters._compute_page_deltas.__wrapped__)
    slot = await engine.put_slot()
    decision = build_decision(slot, clock.get_time_ms(), ads=(2, 1))
    await engine.store.commit_changes(slot.id % engine.store.partition_count, [(None, decision)])
    for rebuild in (False, True):
        await drain_archive(await prepare_stores(config, rebuild=rebuild))
        counts = (await engine.get_counter_snapshot()).counts
        assert counts.decisions == {stratum: 1}
        assert counts.cells.stratum_key.tolist() == [stratum.key] * 2
        assert await engine.get_cells() == {("c", 2, 1): (1, 0), ("b", 2, 2): (1, 0)}
    summary = (await engine.store.read_summary_counters([slot.id]))[slot.id]
    assert summary.keys() <= set(counters.SUMMARY_KEYS)
    query = "SELECT ad, position, impressions FROM daily_counts ORDER BY position"
    assert stores.execute_sql(query) == [(2, 1, 1), (1, 2, 1)]


async def test_concurrent_health_checks_do_not_exhaust_connections(engine, selection, monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT_S", 30)  # a cluster gets 2,400 calls
    probes = [engine.store.get_archive_lag_s() for _ in range(150)]
    *_, result = await asyncio.gather(*probes, engine.send_feedback(selection, clicked=["a"]))
    assert result == "recorded"
