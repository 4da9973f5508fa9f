"""Slot revisions propagate between replicas, and preserve counts and history."""

from service.processes.archiver import drain_archive
from service.schemas.slots import AdSettings
from tests.harness.waiting import wait_until_async


async def test_second_replica_observes_paused_and_added_ads(engine, second_engine, selection):
    await second_engine.select_page()
    registry = engine.slot_registry
    await registry.update_slot("home", lambda slot: slot.upsert_ad("a", AdSettings(paused=True)))
    await registry.update_slot("home", lambda slot: slot.upsert_ad("d", AdSettings()))
    new_selection = await engine.select_page()
    assert await second_engine.send_feedback(new_selection, clicked=["d"]) == "recorded"

    async def is_update_served():
        return sorted((await second_engine.select_page())["ads"]) == ["b", "c", "d"]

    await wait_until_async(is_update_served)


async def test_feedback_for_removed_ad_is_counted_and_kept_when_it_is_restored(engine, selection):
    await engine.slot_registry.update_slot("home", lambda slot: slot.remove_ads(["a"]))
    assert await engine.send_feedback(selection, clicked=["a"]) == "recorded"
    await engine.put_slot(ads=["z", "a"], max_size=1, policy="thompson")
    assert (await engine.get_cells())["a", 3, selection["ads"].index("a") + 1] == (1, 1)


async def test_recreated_slot_has_zero_counts_and_old_history_is_kept(
    engine, selection, config, stores
):
    await engine.slot_registry.delete_slot("home")
    await engine.put_slot()
    assert await engine.send_feedback(selection, clicked=["a"]) == "recorded"
    assert await engine.get_totals() == {"decisions": 0, "impressions": 0, "clicks": 0}
    await drain_archive(config)
    assert stores.execute_sql("SELECT slot_id, clicked FROM decisions") == [(1, "[0]")]


async def test_write_returns_its_revision_and_a_no_op_adds_none(engine):
    for ads in (["a"], ["a", "b"], ["a", "b"]):
        slot = await engine.put_slot(ads=ads)
        assert slot.revision == engine.slot_registry.slots_by_name["home"].revision
    assert engine.slot_registry.slots_by_name["home"].revision == 2
