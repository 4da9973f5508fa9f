"""The settings and the result of one simulation run."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.holdout import HoldoutSetting
from policy_core.domain.observations import Observations
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Floats, Ints
from policy_core.planning.plan import Phase
from policy_core.simulation.click_delay import DelayDistribution


@dataclass(frozen=True)
class Conditions:
    """How a scenario is served. Times are in rounds."""

    batch: int | None = None
    """Rounds per plan. The default is `compute_plan_lifetime`."""
    holdout: HoldoutSetting = 0.0
    click_delay: float = 0.0
    """The mean delay, under either distribution."""
    delay_law: DelayDistribution = "exponential"
    half_life: float | None = None
    send_context: bool = True
    """If False, or if the policy cannot use it, the context affects the CTRs but is not sent."""
    send_predictions: bool = True
    """The same for predicted CTRs."""


class WarmStart(NamedTuple):
    """Evidence from before the first round, in the strata of imports. Only the policy sees it."""

    counts: Counts = EMPTY_COUNTS
    observations: Observations | None = None


class ServedRequest(NamedTuple):
    request: Request
    page: Page
    holdout: bool
    regret: float


@dataclass(frozen=True, eq=False)
class Run:
    """The result of simulating one policy on one scenario."""

    rounds: Ints  # [points], from 0 to the horizon
    regrets: Floats  # [points], cumulative
    optimal_rewards: Floats  # [points], cumulative
    phases: list[tuple[int, Phase]]
    """The round count at each phase change, and the new phase."""
    final_pages: list[list[str] | None]
    """For each request kind, the last plan's most frequent page in the most frequent context.

    None if that plan is uniform.
    """
    counts: Counts
    state: Any
    """The policy's final state."""
    catalog: Catalog
    """The catalog of the last plan."""
    observations: Observations | None
    """Without the warm start. None if no request had features, or the policy does not use them."""
    request_sample: list[ServedRequest]
    """A uniform sample of the rounds, if requests vary in more than their size limits."""

    @property
    def regret(self) -> float:
        return float(self.regrets[-1])

    def compute_regret(self, start: int, stop: int) -> float:
        """Return the regret between rounds `start` and `stop`."""
        return self._compute_increase(self.regrets, start, stop)

    def share_lost(self, start: int, stop: int) -> float:
        """Return the regret between `start` and `stop` as a fraction of the optimal reward."""
        optimal_reward = self._compute_increase(self.optimal_rewards, start, stop)
        return self.compute_regret(start, stop) / optimal_reward if optimal_reward > 0 else 0.0

    def _compute_increase(self, curve: Floats, start: int, stop: int) -> float:
        return float(np.diff(np.interp([start, stop], self.rounds, curve))[0])
