"""The queue of simulated clicks that have not yet been reported."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from policy_core.domain.counts import DELAY_EDGES, CountAccumulator
from policy_core.numeric.arrays import Floats, Ints

DelayDistribution = Literal["exponential", "pareto"]

PARETO_SHAPE = 1.5
"""Low enough for infinite variance. The median delay is 0.3 times the mean."""


class ClickQueue:
    """Adds each click to `accumulator` after a random delay, in rounds."""

    def __init__(
        self,
        accumulator: CountAccumulator,
        mean_delay: float,
        distribution: DelayDistribution,
        rng: Generator,
    ) -> None:
        self.accumulator = accumulator
        self._mean_delay = mean_delay
        self._distribution = distribution
        self._rng = rng
        self._arrival_times: Floats = np.zeros(0)  # [pending clicks]
        self._cell_indices: Ints = np.zeros(0, dtype=np.int64)  # [pending clicks]
        self._delay_buckets: Ints = np.zeros(0, dtype=np.int64)  # [pending clicks]

    def enqueue_clicks(self, cell_indices: Ints, clicks: Ints, round_range: range) -> Floats | None:
        """Schedule `clicks` on impressions that were served uniformly over `round_range`.

        Return each click's arrival time, or None if clicks are not delayed.
        """
        if not self._mean_delay:
            self.accumulator.add_clicks(cell_indices, clicks)
            return None
        cell_indices = np.repeat(cell_indices, clicks)
        delays = self._sample_delays(len(cell_indices))
        serve_times = self._rng.uniform(round_range.start, round_range.stop, len(cell_indices))
        self._arrival_times = np.append(self._arrival_times, serve_times + delays)
        self._cell_indices = np.append(self._cell_indices, cell_indices)
        self._delay_buckets = np.append(self._delay_buckets, DELAY_EDGES[:-1].searchsorted(delays))
        return serve_times + delays

    def deliver_clicks(self, now: int) -> None:
        """Add the clicks with an arrival time of at most `now` to the accumulator."""
        if not len(self._arrival_times):
            return
        arrived = self._arrival_times <= now
        cell_indices, delay_buckets = self._cell_indices[arrived], self._delay_buckets[arrived]
        self.accumulator.add_clicks(cell_indices, np.ones_like(cell_indices), delay_buckets)
        self._arrival_times = self._arrival_times[~arrived]
        self._cell_indices = self._cell_indices[~arrived]
        self._delay_buckets = self._delay_buckets[~arrived]

    def _sample_delays(self, click_count: int) -> Floats:
        if self._distribution == "pareto":
            scale = self._mean_delay * (PARETO_SHAPE - 1)
            return scale * self._rng.pareto(PARETO_SHAPE, click_count)
        return self._rng.exponential(self._mean_delay, click_count)
