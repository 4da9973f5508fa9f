"""Caches each slot's plan and runs the refreshes that refresh_rules.py calls for."""

import asyncio
from contextlib import suppress
from math import isinf

from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.runtime.tasks import FailureLogger, create_timeout_future, resolve_future, spawn_task
from service.serving.cached_plan import CachedPlan
from service.serving.plan_builder import PlanBuilder
from service.serving.refresh_queue import RefreshQueue
from service.serving.refresh_rules import (
    PlanStatus,
    RefreshEvent,
    RefreshState,
    classify_plan,
    get_next_state,
)
from service.serving.slot_planner import PlanRefresh, SlotPlanner
from service.serving.slot_registry import SlotRegistry
from service.serving.training_input import RefitBudget
from service.storage.base import Store
from service.storage.sql.database import Database

MAX_CACHED_ARMS = 1_000_000
"""Beyond this sum of ads times classes, the plans of idle slots are evicted."""
MIN_EVICTION_IDLE_S = 5.0


class PlanScheduler:
    def __init__(
        self, store: Store, database: Database, slot_registry: SlotRegistry, clock: Clock
    ) -> None:
        self._store = store
        self._database = database
        self._slot_registry = slot_registry
        self._clock = clock
        self._planners: dict[int, SlotPlanner] = {}  # by slot id
        self._queue = RefreshQueue()
        self._queue_changed = asyncio.Event()
        self._refit_budget = RefitBudget()
        self._next_eviction_at = 0.0
        self._max_plan_age_s = 0.0
        self._failure_logger = FailureLogger("planning")

    def get_cached_plan(self, slot: Slot) -> CachedPlan | None:
        """Return the plan for one request, or None if the request must await `refresh_plan`."""
        planner, now = self._planners.get(slot.id), self._clock.get_monotonic_time()
        if planner is None or (cached_plan := planner.cached_plan) is None:
            return None
        is_latest_revision = cached_plan.slot.revision >= slot.revision
        age_s = now - cached_plan.created_at
        status = classify_plan(
            is_latest_revision=is_latest_revision,
            age_s=age_s,
            remaining_requests=cached_plan.remaining_requests,
            cpu_time_s=planner.builder.cpu_time_s,
            time_since_validation_s=now - planner.validated_at,
            has_spare_capacity=self._queue.has_spare_capacity(now)
            and not planner.builder.has_expensive_refits,
        )
        if is_latest_revision:
            planner.validated_at = now
        if status is PlanStatus.UNUSABLE:
            return None
        if status is PlanStatus.SUPERSEDED:
            self._start_refresh(planner, slot)
            return cached_plan
        if status is PlanStatus.EXPIRED:
            self._apply_event(planner, RefreshEvent.PLAN_EXPIRED)
        cached_plan.remaining_requests -= 1
        if age_s > self._max_plan_age_s:
            self._max_plan_age_s = age_s
        return cached_plan

    async def refresh_plan(self, slot: Slot) -> tuple[CachedPlan, bool]:
        """Return (new plan, True), or (cached or fallback plan, False) if the refresh fails."""
        if slot.id not in self._planners:
            builder = PlanBuilder(
                self._store, self._database, slot.id, self._refit_budget, self._clock
            )
            self._planners[slot.id] = SlotPlanner(slot.id, builder)
        planner = self._planners[slot.id]
        # A refresh that was already running may be for an earlier revision.
        while await self._start_refresh(planner, slot).wait_for_success():
            if cached_plan := planner.get_plan_for_revision(slot.revision):
                return cached_plan, True
        return await planner.get_fallback_plan(slot), False

    async def refresh_next_plan(self) -> bool:
        """Wait until the queue releases a slot, and start its refresh.

        Return True, so that `run_periodically` does not pause between calls.
        """
        while (slot_id := self._queue.pop_slot(now := self._clock.get_monotonic_time())) is None:
            self._queue_changed.clear()
            delay_s = self._queue.ready_at - now
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._queue_changed.wait(), None if isinf(delay_s) else delay_s
                )
        planner = self._planners[slot_id]
        if slot := self._slot_registry.slots_by_id.get(slot_id):
            spawn_task(
                self._finish_queued_refresh(planner, slot, self._start_refresh(planner, slot))
            )
        else:
            self._apply_event(planner, RefreshEvent.SLOT_DELETED)
            self._queue.release_lane(slot_id)
        return True

    def remove_deleted_slots(self) -> None:
        """Drop the plans of deleted slots, and those of idle slots beyond MAX_CACHED_ARMS."""
        for slot_id in self._planners.keys() - self._slot_registry.slots_by_id.keys():
            self._apply_event(self._planners.pop(slot_id), RefreshEvent.SLOT_DELETED)
        # An evicted slot's policy state is read from SQL again.
        now = self._clock.get_monotonic_time()
        if now >= self._next_eviction_at and self._database.is_healthy:
            self._next_eviction_at = now + 1
            self._evict_idle_plans(now - MIN_EVICTION_IDLE_S)

    def pop_max_plan_age_s(self) -> float:
        """Return the greatest age of a plan served since the previous call."""
        max_age_s, self._max_plan_age_s = self._max_plan_age_s, 0.0
        return max_age_s

    def _evict_idle_plans(self, idle_since: float) -> None:
        planners = self._planners.values()
        surplus_arm_count = sum(planner.builder.arm_count for planner in planners) - MAX_CACHED_ARMS
        for planner in sorted(planners, key=lambda item: item.validated_at):
            if surplus_arm_count <= 0 or planner.validated_at > idle_since:
                break
            if planner.refresh_state is RefreshState.IDLE:
                surplus_arm_count -= self._planners.pop(planner.slot_id).builder.arm_count

    def _apply_event(self, planner: SlotPlanner, event: RefreshEvent) -> None:
        state = get_next_state(planner.refresh_state, event)
        if state is planner.refresh_state:
            return
        planner.refresh_state = state
        if state is RefreshState.QUEUED:
            now = self._clock.get_monotonic_time()
            self._queue.add_slot(planner.slot_id, planner.builder.cpu_time_s, now)
            self._queue_changed.set()
        else:
            self._queue.discard_slot(planner.slot_id)

    def _start_refresh(self, planner: SlotPlanner, slot: Slot) -> PlanRefresh:
        """Return the running refresh, after starting one if there is none."""
        if planner.refresh_state is not RefreshState.RUNNING:
            self._apply_event(planner, RefreshEvent.STARTED)
            store_response = create_timeout_future(self._store.timeout_s)
            task = spawn_task(self._run_refresh(planner, slot, store_response))
            planner.latest_refresh = PlanRefresh(task, store_response)
        return planner.latest_refresh

    async def _run_refresh(
        self, planner: SlotPlanner, slot: Slot, store_response: asyncio.Future[bool]
    ) -> bool:
        started_at = self._clock.get_monotonic_time()
        try:
            planner.cached_plan = await planner.builder.build_plan(
                slot, planner.cached_plan, lambda: resolve_future(store_response, True)
            )
        except Exception as error:
            self._failure_logger.record_failure(error)
            return False
        else:
            self._failure_logger.record_success()
            planner.validated_at = max(planner.validated_at, started_at)
            return True
        finally:
            resolve_future(store_response, False)
            self._apply_event(planner, RefreshEvent.FINISHED)
            self._queue.charge_refresh(planner.builder.cpu_time_s, self._clock.get_monotonic_time())

    async def _finish_queued_refresh(
        self, planner: SlotPlanner, slot: Slot, refresh: PlanRefresh
    ) -> None:
        try:
            if not await refresh.wait_for_success():
                await planner.replace_plan_without_counts(slot)
        except Exception as error:
            self._failure_logger.record_failure(error)
        finally:
            self._queue.release_lane(slot.id)
            self._queue_changed.set()
