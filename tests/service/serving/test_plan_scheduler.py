"""The plan scheduler on a real store, with a manual clock and no background task."""

import asyncio

import pytest

from service.runtime.clock import Clock
from service.serving import plan_scheduler
from service.serving.plan_scheduler import PlanScheduler
from service.serving.refresh_rules import EXPENSIVE_PLAN_CPU_S, IDLE_TIMEOUT_S, REVISION_GRACE_S
from tests.harness.fixtures import parametrize_stores
from tests.harness.waiting import wait_until_async

pytestmark = parametrize_stores("sqlite")


class ManualClock(Clock):
    """Monotonic time is `now`, and each plan costs `plan_cpu_time_s`."""

    def __init__(self):
        self.now, self.plan_cpu_time_s, self._cpu_time_s = 1000.0, 0.0, 0.0

    def get_monotonic_time(self):
        return self.now

    def get_thread_cpu_time(self):
        self._cpu_time_s += self.plan_cpu_time_s
        return self._cpu_time_s


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def scheduler(engine, clock):
    return PlanScheduler(engine.store, engine.database, engine.slot_registry, clock)


async def refresh_queued_plan(scheduler, slot, old_plan):
    async def is_replaced():
        return scheduler.get_cached_plan(slot) not in (None, old_plan)

    await scheduler.refresh_next_plan()
    await wait_until_async(is_replaced)


async def test_concurrent_requests_share_the_first_refresh(engine, scheduler):
    slot = await engine.put_slot()
    assert scheduler.get_cached_plan(slot) is None
    results = await asyncio.gather(*(scheduler.refresh_plan(slot) for _ in range(5)))
    assert results == [(scheduler.get_cached_plan(slot), True)] * 5


async def test_expired_plans_are_served_until_refreshed_in_fifo_order(engine, scheduler):
    first_slot, second_slot = await engine.put_slot("first"), await engine.put_slot("second")
    second_plan, _ = await scheduler.refresh_plan(second_slot)
    first_plan, _ = await scheduler.refresh_plan(first_slot)
    # A plan built from no counts expires after one request.
    for slot, plan in [(first_slot, first_plan), (second_slot, second_plan)] * 2:
        assert scheduler.get_cached_plan(slot) is plan
    await refresh_queued_plan(scheduler, first_slot, first_plan)
    assert scheduler.get_cached_plan(second_slot) is second_plan
    await refresh_queued_plan(scheduler, second_slot, second_plan)


async def test_first_request_to_an_idle_slot_waits_for_a_cheap_plan(engine, scheduler, clock):
    slot = await engine.put_slot()
    await scheduler.refresh_plan(slot)
    clock.now += 2 * IDLE_TIMEOUT_S
    assert scheduler.get_cached_plan(slot) is None


async def test_expensive_plan_is_served_after_idling_and_its_age_is_reported(
    engine, scheduler, clock
):
    slot, clock.plan_cpu_time_s = await engine.put_slot(), 2 * EXPENSIVE_PLAN_CPU_S
    plan, _ = await scheduler.refresh_plan(slot)
    clock.now += 60
    assert scheduler.get_cached_plan(slot) is plan
    assert [scheduler.pop_max_plan_age_s(), scheduler.pop_max_plan_age_s()] == [60, 0]


async def test_expensive_plan_outlives_its_revision_only_for_the_grace_period(
    engine, scheduler, clock
):
    clock.plan_cpu_time_s = 2 * EXPENSIVE_PLAN_CPU_S
    old_plan, _ = await scheduler.refresh_plan(await engine.put_slot())
    slot = await engine.put_slot(ads=["z"], max_size=1)
    assert scheduler.get_cached_plan(slot) is old_plan
    clock.now += 2 * REVISION_GRACE_S
    assert scheduler.get_cached_plan(slot) is None
    new_plan, _ = await scheduler.refresh_plan(slot)
    assert new_plan.slot is slot


async def test_refresh_for_an_earlier_revision_is_not_returned(engine, scheduler):
    old_slot, new_slot = await engine.put_slot(), await engine.put_slot(ads=["z"], max_size=1)
    _, (plan, _) = await asyncio.gather(*map(scheduler.refresh_plan, (old_slot, new_slot)))
    assert plan.slot is new_slot


async def test_deleted_slot_does_not_block_the_queue(engine, scheduler):
    deleted_slot, slot = await engine.put_slot("deleted"), await engine.put_slot()
    for queued_slot in deleted_slot, slot:
        plan, _ = await scheduler.refresh_plan(queued_slot)
        scheduler.get_cached_plan(queued_slot)
    await engine.slot_registry.delete_slot("deleted")
    scheduler.remove_deleted_slots()
    await refresh_queued_plan(scheduler, slot, plan)
    assert scheduler.get_cached_plan(deleted_slot) is None


async def test_longest_idle_plans_are_evicted_beyond_the_limit(
    engine, scheduler, clock, monkeypatch
):
    monkeypatch.setattr(plan_scheduler, "MAX_CACHED_ARMS", 20)  # two slots of 3 ads and 3 sizes
    clock.plan_cpu_time_s = 2 * EXPENSIVE_PLAN_CPU_S
    slots = [await engine.put_slot(name) for name in "abc"]
    for slot in slots:
        await scheduler.refresh_plan(slot)
        clock.now += 60
    scheduler.remove_deleted_slots()
    assert [scheduler.get_cached_plan(slot) is None for slot in slots] == [True, False, False]
