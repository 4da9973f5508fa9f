"""`add_unknown_ads`."""

import asyncio

import pytest

from service.domain.errors import InvalidRequestError, StoreUnavailableError
from service.schemas import limits
from service.schemas.slots import AdSettings
from service.serving import ad_admission
from tests.harness.fixtures import parametrize_stores
from tests.harness.waiting import wait_until_async

pytestmark = parametrize_stores("sqlite")


@pytest.fixture
async def admit(engine, monkeypatch):
    """A coroutine function that offers candidates, and returns the names of the slot's ads."""
    monkeypatch.setattr(ad_admission, "ADMISSION_TIMEOUT_S", 30)
    await engine.put_slot(ads=["fixed"], add_unknown_ads=True)
    registry = engine.slot_registry

    async def admit_candidates(*names):
        slot = await registry.admit_candidates(registry.slots_by_name["home"], names)
        return {ad["id"] for ad in slot.to_dict()["ads"]}

    return admit_candidates


async def test_concurrent_candidates_join_in_one_revision(engine, admit):
    results = await asyncio.gather(*(admit(f"ad{index}") for index in range(50)))
    assert {len(names) for names in results} == {51}
    assert engine.slot_registry.slots_by_name["home"].revision == 2


async def test_unknown_candidate_is_served_to_the_request_that_named_it(engine, admit):
    selection = await engine.select_page(candidates=["new"])
    assert (selection["ads"], selection["unknown_candidates"]) == (["new"], [])


async def test_only_unseen_automatic_ads_leave(engine, admit, clock):
    await admit("seen", "unseen", "paused")
    await engine.slot_registry.update_slot(
        "home", lambda slot: slot.upsert_ad("paused", AdSettings(paused=True))
    )
    clock.offset_s += 2 * ad_admission.SEEN_FLUSH_INTERVAL_S
    await admit("seen", "second")
    clock.offset_s += ad_admission.UNSEEN_AD_TTL_S + 1

    async def has_expected_ads():
        return await admit("seen", "paused") == {"fixed", "seen", "paused"}

    await wait_until_async(has_expected_ads)
    assert engine.slot_registry.slots_by_name["home"].get_ad("paused").status == "paused"
    assert "unseen" in await admit("unseen")


async def test_full_slot_replaces_only_ads_unseen_for_an_hour(admit, clock, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ADS", 3)
    assert await admit("a", "b") == await admit("c") == {"fixed", "a", "b"}
    clock.offset_s += 2 * ad_admission.SEEN_FLUSH_INTERVAL_S
    assert await admit("c") == {"fixed", "a", "b"}
    clock.offset_s += ad_admission.FULL_SLOT_UNSEEN_AD_TTL_S + 1
    assert await admit("a", "c") == {"fixed", "a", "c"}


async def test_failed_write_returns_the_slot_and_is_retried(admit, stores, clock):
    stores.execute_sql("ALTER TABLE ad_revisions RENAME TO unavailable")
    assert await admit("new") == {"fixed"}
    stores.execute_sql("ALTER TABLE unavailable RENAME TO ad_revisions")
    clock.offset_s += ad_admission.RETRY_INTERVAL_S
    assert await admit("new") == {"fixed", "new"}


async def test_full_slot_keeps_a_candidate_seen_since_the_last_flush(admit, clock, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ADS", 3)
    monkeypatch.setattr(ad_admission, "SEEN_FLUSH_INTERVAL_S", 10 * 86_400)
    await admit("a", "b")
    clock.offset_s += 2 * ad_admission.FULL_SLOT_UNSEEN_AD_TTL_S + 20 * 3600
    assert await admit("a", "c") == {"fixed", "a", "c"}


@pytest.mark.parametrize("field", ["baseline", "pinned"])
async def test_unsaved_fixed_ad_is_a_store_error(engine, admit, stores, field):
    stores.execute_sql("ALTER TABLE ad_revisions RENAME TO unavailable")
    with pytest.raises(StoreUnavailableError):
        await engine.select_page(**{field: ["new"]})


async def test_fixed_ad_is_rejected_by_a_full_slot(engine, admit, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ADS", 1)
    with pytest.raises(InvalidRequestError, match="cannot add ad 'new'"):
        await engine.select_page(baseline=["new"])
