"""Churn: ads are retired from memory, and their counters are merged, with no count lost."""

import pytest

from policy_core.domain.ad_numbering import AD_FIELD_COUNT, PLACEHOLDER_FIELD
from service.processes.archiver import drain_archive
from service.schemas import limits
from service.serving.counter_cache import CounterCache
from service.serving.retired_counters import merge_retired_counters


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOADED_REMOVED_ADS", 2)
    monkeypatch.setattr(limits, "MAX_RETIRED_ADS", 2)


async def serve_ad(engine, name):
    """Replace the slot's ads with `name`, and serve it."""
    await engine.put_slot(ads=[name], max_size=1)
    selection = await engine.select_page()
    assert (selection["ads"], selection["degraded"]) == ([name], False)
    return selection


async def count_by_ad(engine):
    """Return [impressions, clicks] by ad name, as the policy sees them."""
    slot = await engine.slot_registry.load_slot("home")
    counts = slot.numbering.convert_counts(
        (await CounterCache(engine.store, slot.id).refresh()).counts
    )
    return {
        name: [
            int(column[counts.cells.ad == index].sum())
            for column in (counts.impressions, counts.clicks)
        ]
        for index, name in enumerate(slot.ad_names)
    }


async def test_retired_ad_takes_feedback_and_returns_with_its_counts(engine, config, stores):
    selections = [await serve_ad(engine, f"ad{index}") for index in range(6)]
    assert await engine.send_feedback(selections[1], clicked=["ad1"]) == "recorded"
    assert await engine.send_feedback(selections[1], clicked=["ad0"]) == "ad_not_on_page"
    assert await engine.send_feedback(selections[5], clicked=["ad5"]) == "recorded"
    assert await count_by_ad(engine) == {"": [4, 1], "ad4": [1, 0], "ad5": [1, 1]}
    assert (await engine.slot_registry.load_ad_names(1, [1, 5])).items() >= {(1, "ad1"), (5, "ad5")}
    await serve_ad(engine, "ad1")
    assert await count_by_ad(engine) == {"": [3, 0], "ad1": [2, 1], "ad4": [1, 0], "ad5": [1, 1]}
    await drain_archive(config)
    rows = stores.execute_sql("SELECT ads FROM decisions ORDER BY id")
    assert rows == [(f"[{number}]",) for number in (0, 1, 2, 3, 4, 5, 1)]


async def test_merge_waits_for_the_window_and_frees_ad_fields(engine, config, stores, clock):
    for index in range(8):
        await serve_ad(engine, f"ad{index}")
    await drain_archive(config)
    cache = CounterCache(engine.store, 1)
    await merge_retired_counters(engine.database, engine.store, clock)
    assert set((await cache.refresh()).counts.cells.ad) == set(range(8))

    clock.offset_s += 86_400
    for _ in range(2):
        await merge_retired_counters(engine.database, engine.store, clock)
        assert set((await cache.refresh()).counts.cells.ad) == {4, 5, 6, 7, PLACEHOLDER_FIELD}
    assert await count_by_ad(engine) == {"": [6, 0], "ad6": [1, 0], "ad7": [1, 0]}

    # Fields 0 to 3 are free, and 4 to 7 are in use.
    stores.execute_sql("UPDATE ads SET ad = :number WHERE ad = 0", number=PLACEHOLDER_FIELD - 1)
    slot = await engine.put_slot(ads=["ad0", "b", "c", "d", "e"])
    numbers = [slot.ad_numbers[name] - AD_FIELD_COUNT for name in slot.active_ad_indices]
    assert numbers == [0, 1, 2, 3, 8]
    selection = await engine.select_page(candidates=["b"])
    assert await engine.send_feedback(selection, clicked=["b"]) == "recorded"
    assert (await count_by_ad(engine))["b"] == [1, 1]
    await drain_archive(config)
    assert stores.execute_sql("SELECT ad FROM daily_counts WHERE clicks = 1") == [
        (AD_FIELD_COUNT + 1,)
    ]
