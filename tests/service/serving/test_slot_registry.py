"""Slots load lazily, and stay loaded."""

import pytest

from service.domain.errors import UnknownSlotError
from service.serving import slot_registry
from service.serving.slot_registry import SlotRegistry
from tests.harness.fixtures import parametrize_stores

pytestmark = parametrize_stores("sqlite")


@pytest.fixture
async def registry(engine, clock):
    """A registry without background jobs, started after two slots were created."""
    await engine.put_slot("small", ads=["a"])
    await engine.put_slot("large", policy="thompson")
    registry = SlotRegistry(engine.database, clock)
    await registry.refresh()
    return registry


async def test_start_lists_slots_and_a_write_loads_only_its_own(registry):
    assert registry.entries_by_name["large"] == (2, "large", 2, "thompson", 3)
    assert (await registry.read_slot(2)).ad_count == 3
    assert not registry.slots_by_id
    await registry.update_slot("small", lambda slot: slot.remove_ads(["a"]))
    assert registry.slots_by_name.keys() == {"small"}


async def test_preloading_stops_at_its_ad_limit(registry, monkeypatch):
    monkeypatch.setattr(slot_registry, "_MAX_PRELOADED_ADS", 2)
    await registry.preload_slots()
    assert registry.slots_by_name.keys() == {"small"}


async def test_loaded_slot_follows_changes_and_outlasts_an_outage(engine, registry, stores):
    await registry.load_slot("small")
    await engine.slot_registry.delete_slot("large")
    await engine.put_slot("small", ads=["b"])
    await registry.refresh()
    with pytest.raises(UnknownSlotError):
        await registry.load_slot("large")
    stores.execute_sql("ALTER TABLE installation RENAME TO unavailable")
    slot = await registry.load_slot("small")
    stores.execute_sql("ALTER TABLE unavailable RENAME TO installation")
    assert slot.active_ad_indices == {"b": 1}
