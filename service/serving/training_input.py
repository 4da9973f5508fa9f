"""One slot's observations and imported counts, held constant between refits.

The policy refits its request model whenever the observations change, which can cost far more than
the rest of a plan. So new observations are adopted on a CPU budget of their own.
"""

from dataclasses import dataclass, field

from policy_core.domain.ad_numbering import AdNumbering
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.observations import Observations
from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.serving.refresh_rules import CPU_FRACTION, EXPENSIVE_PLAN_CPU_S, CpuBudget
from service.storage.observation_cache import ObservationCache, TrainingData

REFIT_GROWTH = 0.25
"""A refit is due, whatever the budget, when the round count has grown by this fraction."""


@dataclass
class RefitBudget:
    """The budget of expensive refits, which all slots of a worker share."""

    cpu_budget: CpuBudget = field(default_factory=CpuBudget)


class TrainingInput:
    def __init__(self, cache: ObservationCache, budget: RefitBudget, clock: Clock) -> None:
        self._cache = cache
        self._budget = budget
        self._clock = clock
        self._data = TrainingData()
        self._converted: tuple[TrainingData, AdNumbering, Observations | None, Counts] | None = None
        self._next_refit_at = 0.0
        self._next_refit_round_count = 0.0
        self.refit_cpu_time_s = 0.0
        """The CPU time of the latest plan that included a refit."""

    def is_refit_due(self, round_count: int) -> bool:
        if self.refit_cpu_time_s < EXPENSIVE_PLAN_CPU_S:
            return True
        now = self._clock.get_monotonic_time()
        is_within_budget = now >= max(self._next_refit_at, self._budget.cpu_budget.available_at)
        return is_within_budget or round_count >= self._next_refit_round_count

    async def refresh(self, slot: Slot, round_count: int) -> bool:
        """Adopt the latest data if a refit is due. Return whether the observations changed."""
        previous_observations = self._data.observations
        if self.is_refit_due(round_count):
            self._data = await self._cache.refresh(slot.settings.half_life_s)
        return self._data.observations is not previous_observations

    def record_refit(self, cpu_time_s: float, round_count: int) -> None:
        now, self.refit_cpu_time_s = self._clock.get_monotonic_time(), cpu_time_s
        if cpu_time_s >= EXPENSIVE_PLAN_CPU_S:
            self._budget.cpu_budget = self._budget.cpu_budget.charge_refresh(cpu_time_s, now)
        # Twice the budget's cooldown, so that other slots get the budget in between.
        self._next_refit_at = now + 2 * cpu_time_s / CPU_FRACTION
        self._next_refit_round_count = round_count * (1 + REFIT_GROWTH) + 1

    def convert_data(self, numbering: AdNumbering) -> tuple[Observations | None, Counts]:
        """Return the observations and the prior counts, with the indices of `numbering`."""
        data, converted = self._data, self._converted
        if converted is None or converted[0] is not data or converted[1] is not numbering:
            observations = data.observations
            if observations is not None:
                observations = numbering.convert_observations(observations)
            prior_counts = numbering.convert_counts(data.prior_counts or EMPTY_COUNTS)
            converted = self._converted = data, numbering, observations, prior_counts
        return converted[2:]
