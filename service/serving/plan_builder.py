"""Runs one slot's policy on its counts and its saved state."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from numpy.random import default_rng

from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.planning.policy import DEFAULT_SAMPLE_COUNT, PolicyInput
from policy_core.planning.state import StateError
from service.domain.errors import StoreUnavailableError
from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.runtime.tasks import spawn_task
from service.serving.cached_plan import CachedPlan
from service.serving.counter_cache import CounterCache
from service.serving.refresh_rules import EXPENSIVE_PLAN_CPU_S
from service.serving.state_cache import PolicyStateCache
from service.serving.training_input import RefitBudget, TrainingInput
from service.storage.base import Store
from service.storage.observation_cache import ObservationCache
from service.storage.sql.database import Database
from service.storage.sql.store import SqlStore

_SHORT_SQL_TIMEOUT_S = 0.01
_LONG_SQL_TIMEOUT_S = 0.5
"""Used where a plan built without SQL's response could report a wrong phase."""
_MAX_CHEAP_ARM_COUNT = 10_000
_expensive_plan_executor = ThreadPoolExecutor(2, "expensive-plan")
"""Bounds the memory of concurrent plans, and leaves the default executor to the cheap ones."""


class PlanBuilder:
    def __init__(
        self,
        store: Store,
        database: Database,
        slot_id: int,
        refit_budget: RefitBudget,
        clock: Clock,
    ) -> None:
        self._database = database
        self._slot_id = slot_id
        self._clock = clock
        self._counter_cache = CounterCache(store, slot_id)
        self._state_cache = PolicyStateCache(database, slot_id, clock)
        observation_cache = ObservationCache(database, slot_id, clock, include_imports=True)
        self._training_input = TrainingInput(observation_cache, refit_budget, clock)
        self._archived_counts_task: asyncio.Task[Counts] | None = None
        self._rng = default_rng()
        self.cpu_time_s = 0.0
        """The CPU time of the latest plan, unless that included an expensive refit."""
        self.arm_count = 0
        """Ads times classes in the latest plan: a measure of this slot's memory."""

    @property
    def has_expensive_refits(self) -> bool:
        return self._training_input.refit_cpu_time_s >= EXPENSIVE_PLAN_CPU_S

    async def build_plan(
        self, slot: Slot, previous_plan: CachedPlan | None, on_store_response: Callable[[], None]
    ) -> CachedPlan:
        """Build a plan from the current counts. A phase change is saved before this returns."""
        counts = (await self._counter_cache.refresh(on_store_response)).counts
        self._archived_counts_task = None
        is_refit = await self._training_input.refresh(slot, counts.round_count)
        timeouts_s = _SHORT_SQL_TIMEOUT_S, _LONG_SQL_TIMEOUT_S
        for timeout_s in timeouts_s if previous_plan else timeouts_s[::-1]:
            await self._state_cache.load_latest(timeout_s)
            cached_plan, state = await self._run_in_thread(slot, counts, previous_plan, is_refit)
            self._state_cache.set_state(slot.policy.name, state, slot.numbering)
            summary = {"policy": slot.policy.name, "phase": cached_plan.plan.phase}
            if await self._state_cache.save_if_due(
                summary, counts.round_count, _LONG_SQL_TIMEOUT_S
            ):
                break
        return cached_plan

    async def build_fallback_plan(self, slot: Slot) -> CachedPlan:
        """Build a plan without the store, from cached counts or else SQL's. Save no state."""
        counts = self._counter_cache.snapshot.counts
        if not counts.round_count:
            task = self._archived_counts_task or spawn_task(self._load_archived_counts())
            self._archived_counts_task = task
            await asyncio.wait([task], timeout=_SHORT_SQL_TIMEOUT_S)
            counts = task.result() if task.done() else counts
        cached_plan, _ = await self._run_in_thread(slot, counts, None, is_refit=False)
        return cached_plan

    async def _run_in_thread(
        self, slot: Slot, counts: Counts, previous_plan: CachedPlan | None, is_refit: bool
    ) -> tuple[CachedPlan, object]:
        self.arm_count = len(slot.ads) * (len(slot.classes) or slot.settings.max_size)
        is_expensive = (
            self.arm_count > _MAX_CHEAP_ARM_COUNT
            or self.cpu_time_s >= EXPENSIVE_PLAN_CPU_S
            or (is_refit and self.has_expensive_refits)
        )
        cached_plan, state, cpu_time_s = await asyncio.get_running_loop().run_in_executor(
            _expensive_plan_executor if is_expensive else None,
            self._run_policy,
            slot,
            counts,
            previous_plan,
        )
        if is_refit:
            self._training_input.record_refit(cpu_time_s, counts.round_count)
        if not (is_refit and self.has_expensive_refits):
            self.cpu_time_s = cpu_time_s
        return cached_plan, state

    def _run_policy(
        self, slot: Slot, counts: Counts, previous_plan: CachedPlan | None
    ) -> tuple[CachedPlan, object, float]:
        """Return the plan, the policy's next state, and the CPU time. `counts` are as stored."""
        clock = self._clock
        start_cpu_time = clock.get_thread_cpu_time()
        counts = slot.numbering.convert_counts(counts)
        observations, prior_counts = self._training_input.convert_data(slot.numbering)
        new_round_count = counts.round_count - previous_plan.round_count if previous_plan else 0
        batch_size = max(DEFAULT_SAMPLE_COUNT, new_round_count)
        policy_input = PolicyInput(
            slot.catalog,
            counts,
            clock.get_time(),
            batch_size=batch_size,
            prior_counts=prior_counts,
            observations=observations,
        )
        previous_state = self._state_cache.get_state(slot.policy.name, slot.numbering)
        plan, state = slot.policy.plan(policy_input, previous_state, self._rng)
        cached_plan = CachedPlan(slot, plan, counts, clock)
        return cached_plan, state, clock.get_thread_cpu_time() - start_cpu_time

    async def _load_archived_counts(self) -> Counts:
        # `build_plan` reports unreadable state; a fallback plan must be built regardless.
        with suppress(StateError):
            await self._state_cache.load_latest(_LONG_SQL_TIMEOUT_S)
        with suppress(StoreUnavailableError):
            return (await CounterCache(SqlStore(self._database), self._slot_id).refresh()).counts
        return EMPTY_COUNTS
