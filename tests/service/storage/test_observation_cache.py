"""Observations and imports, from the write to a worker's cache."""

import asyncio
from itertools import count

import numpy as np
import pytest
from msgspec.structs import replace

from policy_core.domain.cells import IMPORTED_RANDOMIZED_GROUP, Cells, Stratum, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.domain.observation_sampling import downsample_observations
from policy_core.domain.observations import merge_observations
from policy_core.domain.request import Request
from policy_core.domain.request_features import build_request_observations
from policy_core.planning.state import UnknownFormatError
from service.storage import observation_cache
from service.storage.observation_cache import ObservationCache
from service.storage.sql import observation_chunks
from service.storage.sql.imports import ImportRepository
from service.storage.sql.observation_codec import decode_observations, encode_observations
from tests.harness.fixtures import parametrize_stores
from tests.service.storage.histories import add_feedback, build_valued_decision, store_decisions

on_both_databases = parametrize_stores("sqlite", "postgresql")
IMPORTED_STRATUM = Stratum(group_index=IMPORTED_RANDOMIZED_GROUP)
MOBILE_REQUEST = Request(context=(("device", "mobile"),))
decision_ids = count(1)


@pytest.fixture
async def slot(engine):
    return await engine.put_slot(half_life_s=None)


@pytest.fixture
def cache(engine, slot, clock):
    return ObservationCache(engine.database, slot.id, clock)


@pytest.fixture
def compact(engine, monkeypatch):
    monkeypatch.setattr(observation_chunks, "MIN_COMPACTED_ROW_COUNT", 1)
    rng = np.random.default_rng(0)
    return lambda: observation_chunks.compact_observations(engine.database, rng)


def store_batch(engine, slot, values, ads=(1,), served_at=1000):
    decisions = [
        build_valued_decision(
            slot, served_at, next(decision_ids), ads, request=Request(context=(("user", value),))
        )
        for value in values
    ]
    store_decisions(engine.database, decisions)
    return decisions


def build_log(impressions, request=MOBILE_REQUEST):
    """Return the counts and observations of ad 2, with one click."""
    keys = encode_cell_key(np.array([2]), 0, 1, 0, IMPORTED_STRATUM.key)
    amounts = np.array([impressions]), np.array([1])
    observations = build_request_observations([request], np.array([0]), keys, *amounts, 1.0)
    return Counts(Cells(keys), *amounts, {IMPORTED_STRATUM: impressions}), observations


async def load_impression_count(cache):
    return (await cache.load_latest(None)).observations.impressions.sum()


def test_codec_preserves_every_array():
    requests = [
        Request(candidates=(2, 2**20 + 5), context=(("a", "b"),), predicted_ctrs=(0.1, None)),
        Request(exclude=(7,), context=(("a", None),)),
        Request(pinned=(2,)),
    ]
    parts = [build_log(5 + index, request)[1] for index, request in enumerate(requests)]
    bodies = list(map(encode_observations, parts))
    expected = merge_observations(parts, None)
    actual = merge_observations(decode_observations(bodies, None), None)
    assert (actual.listed_ads != expected.listed_ads).nnz == 0
    for name in ("row_keys", "cell_keys", "feature_keys", "context", "log_predictions", "amounts"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    with pytest.raises(UnknownFormatError, match="format 9"):
        decode_observations([b"\x09" + bodies[0][1:]], None)


@on_both_databases
async def test_readers_count_each_row_once_across_compactions(
    engine, slot, cache, compact, stores, clock, monkeypatch
):
    monkeypatch.setattr(observation_chunks, "PAGE_ROW_COUNT", 2)
    lagging_cache = ObservationCache(engine.database, slot.id, clock)
    store_batch(engine, slot, "ab")
    assert await load_impression_count(lagging_cache) == 2
    for round_index in range(1, 5):
        store_batch(engine, slot, "abc")
        store_batch(engine, slot, "d")
        compact()
        assert await load_impression_count(cache) == 2 + 4 * round_index
    assert stores.execute_sql("SELECT count(*) FROM observation_chunks") == [(2,)]
    assert await load_impression_count(lagging_cache) == 18
    assert await load_impression_count(ObservationCache(engine.database, slot.id, clock)) == 18

    stores.execute_sql("UPDATE observation_chunks SET body = :body", body=b"\x09")
    stores.execute_sql("UPDATE observation_snapshots SET body = :body", body=b"\x09")
    store_batch(engine, slot, "e")
    assert await load_impression_count(cache) == 19  # it read only the new chunk


@parametrize_stores("sqlite")
async def test_late_click_is_one_row_and_a_retraction_cancels(engine, slot, cache, stores):
    clicked, voided = store_batch(engine, slot, "ab", ads=(0, 1, 2))
    store_decisions(engine.database, [add_feedback(clicked, (1,))])
    store_decisions(engine.database, [add_feedback(voided, shown=())])
    query = "SELECT row_count FROM observation_chunks ORDER BY seq"
    assert stores.execute_sql(query) == [(6,), (1,), (3,)]
    observations, _ = await cache.load_latest(None)
    rows = np.column_stack([observations.cells.ad, *observations.amounts[:2]])
    assert sorted(rows.tolist()) == [[0, 1, 0], [1, 1, 1], [2, 1, 0]]


@parametrize_stores("sqlite")
async def test_cache_and_compaction_apply_the_half_life(engine, cache, compact, clock):
    slot = await engine.put_slot(half_life_s=3600)
    clicked, voided, *_ = store_batch(engine, slot, "aaaaa", served_at=0)
    recent = replace(clicked, id=next(decision_ids), served_at=7_200_000)
    late_feedback = add_feedback(clicked, (1,)), add_feedback(voided, shown=())
    store_decisions(engine.database, [recent, *late_feedback])
    assert (await cache.load_latest(3600)).observations.amounts[:2].tolist() == [[2], [0.25]]
    compact()
    assert await load_impression_count(ObservationCache(engine.database, slot.id, clock)) == 2


@parametrize_stores("sqlite")
async def test_rows_are_bounded_and_retired_ads_are_dropped_first(
    engine, slot, cache, compact, clock, stores, monkeypatch
):
    for module in (observation_cache, observation_chunks):
        monkeypatch.setattr(
            module,
            "downsample_observations",
            lambda observations, rng: downsample_observations(observations, rng, 300),
        )
    for ad in (0, 1):
        store_batch(engine, slot, map(str, range(1000)), ads=(ad,))
    observations, _ = await cache.load_latest(None)
    assert len(observations) < 360
    assert observations.impressions.sum() == pytest.approx(2000, rel=0.2)
    stores.execute_sql("UPDATE ads SET retention = 'retired' WHERE ad = 0")
    compact()
    observations, _ = await ObservationCache(engine.database, slot.id, clock).load_latest(None)
    assert set(observations.cells.ad) == {1}
    assert 240 < len(observations) < 360


@parametrize_stores("sqlite")
async def test_refresh_keeps_its_result_until_enough_rows_arrive(engine, slot, cache, monkeypatch):
    monkeypatch.setattr(observation_cache, "UPDATE_TIMEOUT_S", 30)
    monkeypatch.setattr(observation_cache, "MAX_MERGE_DELAY_S", 600)
    store_batch(engine, slot, "a" * 200)
    data = await cache.load_latest(None)
    store_batch(engine, slot, "a")
    assert await cache.refresh(None) is data
    store_batch(engine, slot, "a" * 9)
    assert (await cache.refresh(None)).observations.impressions.tolist() == [210]


@parametrize_stores("sqlite")
async def test_refresh_returns_the_previous_result_while_sql_hangs_or_fails(
    engine, slot, cache, stores
):
    store_batch(engine, slot, "a")
    data = await cache.load_latest(None)
    store_batch(engine, slot, "b")
    is_released, run_query = asyncio.Event(), engine.database.run_query

    async def run_delayed_query(query):
        await is_released.wait()
        return await run_query(query)

    engine.database.run_query = run_delayed_query
    assert await cache.refresh(None) is await cache.refresh(None) is data
    is_released.set()
    data = await cache.load_latest(None)
    assert len(data.observations) == 2
    stores.execute_sql("DROP TABLE observation_chunks")
    assert await cache.refresh(None) is data


@on_both_databases
async def test_imports_count_once_stay_out_of_live_counts_and_can_be_removed(
    engine, slot, cache, clock
):
    imports = ImportRepository(engine.database)
    assert await cache.load_latest(None) == (None, None)
    store_batch(engine, slot, "a")
    assert imports.add_import(slot.id, "first", "a.csv", *build_log(10), 5)
    assert not imports.add_import(slot.id, "first", "copy.csv", *build_log(10), 6)
    assert imports.add_import(slot.id, "second", "totals.csv", build_log(20)[0], None, 7)
    assert imports.list_imports(slot.id) == [
        ("first", "a.csv", 5, 10, 10, 1),
        ("second", "totals.csv", 7, 20, 20, 1),
    ]
    observations, counts = await cache.load_latest(None)
    assert (counts.impressions.tolist(), counts.clicks.tolist()) == ([30], [2])
    assert (counts.cells.ad.tolist(), counts.decisions) == ([2], {IMPORTED_STRATUM: 30})
    assert observations.impressions.sum() == 11
    assert (await engine.get_totals())["impressions"] == 1
    live_cache = ObservationCache(engine.database, slot.id, clock, include_imports=False)
    assert await load_impression_count(live_cache) == 1

    assert imports.remove_import(slot.id, "first")
    assert not imports.remove_import(slot.id, "first")
    observations, counts = await cache.load_latest(None)
    assert (observations.impressions.sum(), counts.round_count) == (1, 20)
    imports.remove_import(slot.id, "second")
    assert (await cache.load_latest(None)).prior_counts is None
