"""The slots that await a new plan, in lanes by cost, so that costly slots never delay cheap ones.

Each lane has its own CPU budget, and runs one refresh at a time. Times are monotonic seconds.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from math import inf

from service.serving.refresh_rules import (
    BURST_S,
    CPU_FRACTION,
    EXPENSIVE_PLAN_CPU_S,
    REFRESH_OVERHEAD_S,
    CpuBudget,
)

_LANE_BOUNDS_S = EXPENSIVE_PLAN_CPU_S, 10 * EXPENSIVE_PLAN_CPU_S
"""The plan costs that separate the lanes."""
_MAX_DEBT_S = 2 * BURST_S
"""How long the refreshes that requests waited for can keep a lane's budget overdrawn."""


@dataclass(eq=False)
class _Lane:
    max_interval_s: float
    """After this time the lane starts another refresh, even if it is busy or overdrawn."""
    waiting: dict[int, tuple[float, float]] = field(default_factory=dict)
    """(queued at, CPU time) by slot id."""
    budget: CpuBudget = field(default_factory=CpuBudget)
    running_slot_id: int | None = None
    started_at: float = -inf

    @property
    def ready_at(self) -> float:
        if not self.waiting:
            return inf
        budget_ready_at = self.budget.available_at if self.running_slot_id is None else inf
        return min(budget_ready_at, self.started_at + self.max_interval_s)


class RefreshQueue:
    def __init__(self) -> None:
        self._lanes = [_Lane(bound_s / CPU_FRACTION) for bound_s in _LANE_BOUNDS_S]
        self._lanes.append(_Lane(inf, started_at=0.0))

    @property
    def ready_at(self) -> float:
        """When `pop_slot` will return a slot, unless the queue changes. May be infinite."""
        return min(lane.ready_at for lane in self._lanes)

    def add_slot(self, slot_id: int, cpu_time_s: float, now: float) -> None:
        self._get_lane(cpu_time_s).waiting[slot_id] = now, cpu_time_s + REFRESH_OVERHEAD_S

    def discard_slot(self, slot_id: int) -> None:
        for lane in self._lanes:
            lane.waiting.pop(slot_id, None)

    def pop_slot(self, now: float) -> int | None:
        """Return the slot to refresh now, if any. Its lane is busy until `release_lane`.

        The priority rises with the waiting time, so no slot starves, and falls with the square
        of the cost, so that a cheap slot's delay hardly depends on how many costlier ones wait.
        """
        for lane in self._lanes:
            if lane.ready_at <= now:
                priorities = {
                    slot_id: (now - queued_at) / cpu_time_s**2
                    for slot_id, (queued_at, cpu_time_s) in lane.waiting.items()
                }
                slot_id = max(priorities, key=priorities.__getitem__)
                del lane.waiting[slot_id]
                lane.running_slot_id, lane.started_at = slot_id, now
                return slot_id
        return None

    def release_lane(self, slot_id: int) -> None:
        for lane in self._lanes:
            if lane.running_slot_id == slot_id:
                lane.running_slot_id = None

    def charge_refresh(self, cpu_time_s: float, now: float) -> None:
        """Charge a finished refresh, queued or not, to the lane of its cost."""
        lane = self._get_lane(cpu_time_s)
        budget = CpuBudget(min(lane.budget.available_at, now + _MAX_DEBT_S))
        lane.budget = budget.charge_refresh(cpu_time_s, now)

    def has_spare_capacity(self, now: float) -> bool:
        """Return whether a cheap plan can be built without delaying another."""
        lane = self._lanes[0]
        return not lane.waiting and lane.budget.allows_burst(now)

    def _get_lane(self, cpu_time_s: float) -> _Lane:
        return self._lanes[bisect_right(_LANE_BOUNDS_S, cpu_time_s)]
