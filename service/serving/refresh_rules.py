"""The pure rules of plan scheduling: a state machine, plan classification and a CPU budget.

A busy slot is refreshed often and an idle one never. Times are seconds on a monotonic clock.

    IDLE --PLAN_EXPIRED--> QUEUED --STARTED--> RUNNING --FINISHED--> IDLE
    IDLE --STARTED--> RUNNING      (a request needs a new plan)
    QUEUED --SLOT_DELETED--> IDLE
"""

from enum import Enum, auto
from typing import NamedTuple, Self

MAX_PLAN_AGE_S = 0.25
IDLE_TIMEOUT_S = 1.0
EXPENSIVE_PLAN_CPU_S = 0.05
"""No request waits for a plan that costs this much, unless the old plan would be invalid."""
REVISION_GRACE_S = 0.7
"""How long a busy slot with expensive plans serves its previous revision, to avoid blocking."""
CPU_FRACTION = 0.1
BURST_S = 1.0
REFRESH_OVERHEAD_S = 0.001
"""The CPU time of one refresh, excluding the policy."""


class RefreshState(Enum):
    IDLE = auto()
    QUEUED = auto()
    RUNNING = auto()


class RefreshEvent(Enum):
    PLAN_EXPIRED = auto()
    STARTED = auto()
    FINISHED = auto()
    SLOT_DELETED = auto()


_TRANSITIONS = frozendict(
    {
        (RefreshState.IDLE, RefreshEvent.PLAN_EXPIRED): RefreshState.QUEUED,
        (RefreshState.IDLE, RefreshEvent.STARTED): RefreshState.RUNNING,
        (RefreshState.QUEUED, RefreshEvent.STARTED): RefreshState.RUNNING,
        (RefreshState.QUEUED, RefreshEvent.SLOT_DELETED): RefreshState.IDLE,
        (RefreshState.RUNNING, RefreshEvent.FINISHED): RefreshState.IDLE,
    }
)


def get_next_state(state: RefreshState, event: RefreshEvent) -> RefreshState:
    """Return the state after `event`. An event without a transition leaves `state` unchanged."""
    return _TRANSITIONS.get((state, event), state)


class PlanStatus(Enum):
    FRESH = auto()
    """Serve the plan."""
    EXPIRED = auto()
    """Serve the plan, and queue a refresh."""
    SUPERSEDED = auto()
    """Serve the plan, which is for an earlier revision, and start a refresh at once."""
    UNUSABLE = auto()
    """Wait for a refresh."""


def classify_plan(
    *,
    is_latest_revision: bool,
    age_s: float,
    remaining_requests: int,
    cpu_time_s: float,
    time_since_validation_s: float,
    has_spare_capacity: bool,
) -> PlanStatus:
    """Decide what one request does with a cached plan.

    `remaining_requests` includes this request. `time_since_validation_s` is the time since the
    plan was last built or served as the latest revision's.
    """
    is_cheap = cpu_time_s < EXPENSIVE_PLAN_CPU_S
    if not is_latest_revision:
        if is_cheap or time_since_validation_s > REVISION_GRACE_S:
            return PlanStatus.UNUSABLE
        return PlanStatus.SUPERSEDED
    if time_since_validation_s > IDLE_TIMEOUT_S and is_cheap and has_spare_capacity:
        return PlanStatus.UNUSABLE
    if remaining_requests <= 1 or age_s > MAX_PLAN_AGE_S:
        return PlanStatus.EXPIRED
    return PlanStatus.FRESH


class CpuBudget(NamedTuple):
    """A token bucket that limits queued refreshes to CPU_FRACTION of the elapsed time."""

    available_at: float = 0.0

    def charge_refresh(self, cpu_time_s: float, now: float) -> Self:
        """Return the budget after a refresh. Unused time accumulates up to BURST_S."""
        cooldown_s = (cpu_time_s + REFRESH_OVERHEAD_S) / CPU_FRACTION
        return self._replace(available_at=max(self.available_at, now - BURST_S) + cooldown_s)

    def compute_delay_s(self, now: float) -> float:
        return max(0.0, self.available_at - now)

    def allows_burst(self, now: float) -> bool:
        """Return whether the budget is overdrawn by less than BURST_S."""
        return self.available_at < now + BURST_S
