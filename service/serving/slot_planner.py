"""One slot's cached plan, and the refresh that replaces it."""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

from service.domain.slot import Slot
from service.serving.cached_plan import CachedPlan
from service.serving.plan_builder import PlanBuilder
from service.serving.refresh_rules import RefreshState


class PlanRefresh(NamedTuple):
    task: asyncio.Task[bool]
    store_response: asyncio.Future[bool]
    """False if the store failed or did not respond within its timeout."""

    async def wait_for_success(self) -> bool:
        """Wait for the plan, unless the store is unavailable. Return whether it was built."""
        if await asyncio.shield(self.store_response):
            await asyncio.wait([self.task])
        return self.task.done() and self.task.result()


@dataclass(eq=False, slots=True)
class SlotPlanner:
    slot_id: int
    builder: PlanBuilder
    refresh_state: RefreshState = RefreshState.IDLE
    cached_plan: CachedPlan | None = None
    validated_at: float = 0.0
    """When `cached_plan` was last known to be for the slot's latest revision."""
    latest_refresh: PlanRefresh = field(init=False)
    fallback_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def get_plan_for_revision(self, revision: int) -> CachedPlan | None:
        cached_plan = self.cached_plan
        return cached_plan if cached_plan and cached_plan.slot.revision >= revision else None

    async def get_fallback_plan(self, slot: Slot) -> CachedPlan:
        """Return the cached plan, or build one without the store if it is for an old revision."""
        async with self.fallback_lock:
            if (cached_plan := self.get_plan_for_revision(slot.revision)) is None:
                cached_plan = await self.builder.build_fallback_plan(slot)
                self.cached_plan = self.get_plan_for_revision(slot.revision) or cached_plan
        return cached_plan

    async def replace_plan_without_counts(self, slot: Slot) -> None:
        """Rebuild a plan that was built from no counts: SQL's counts may have loaded since."""
        previous_plan = self.cached_plan
        if previous_plan and not previous_plan.round_count:
            fallback_plan = await self.builder.build_fallback_plan(slot)
            if self.cached_plan is previous_plan:
                self.cached_plan = fallback_plan
