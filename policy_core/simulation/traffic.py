"""Simulated traffic: it generates requests and clicks, and accumulates the expected regret."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.domain.catalog import Pages
from policy_core.domain.cells import HOLDOUT_GROUP, POLICY_GROUP, Stratum, encode_page_cells
from policy_core.numeric.arrays import Floats, Ints
from policy_core.planning.plan import Plan, UniformPlan
from policy_core.planning.sampling import sample_page_counts
from policy_core.simulation.click_delay import ClickQueue
from policy_core.simulation.environment import World
from policy_core.simulation.run import ServedRequest


class Batch(NamedTuple):
    """The pages served to one request kind in a range of rounds, in or outside the holdout."""

    round_range: range
    kind_index: int
    """An index into the scenario's `requests`."""
    holdout: bool
    pages: Pages
    """Rows may be narrower than `max_size`."""
    serve_counts: Ints  # [pages]


class TrafficGenerator:
    """Serves requests that differ only in their kind, in time independent of their number."""

    def __init__(self, world: World, click_queue: ClickQueue, rng: Generator) -> None:
        self._click_queue = click_queue
        self._accumulator = click_queue.accumulator
        self._rng = rng
        self._swing_phase = rng.uniform(0, 2 * math.pi)
        shares = np.array([kind.share for kind in world.scenario.requests])
        self._kind_probabilities = shares / shares.sum()
        self.optimal_reward = 0.0
        """The cumulative expected net reward of the optimal pages."""
        self.regret = 0.0
        self.request_sample: list[ServedRequest] = []
        self.set_world(world)

    def set_world(self, world: World) -> None:
        self.world = world
        cells = self._accumulator.cells
        # An ad that a later event adds is never served, so its index can be clipped.
        ads = np.minimum(cells.ad, world.catalog.ad_count - 1)
        self._cell_ctrs = world.compute_cell_ctrs(ads, cells.page_class, cells.size, cells.position)
        self._cell_values: Floats = world.catalog.values[ads]
        self._optimal_rewards = list(map(world.get_optimal_reward, range(len(world.requests))))

    def serve_rounds(self, plan: Plan, round_range: range, holdout_share: float) -> Iterator[Batch]:
        """Serve and record `round_range` as the iterator is consumed."""
        return map(self.record_batch, self._generate_batches(plan, round_range, holdout_share))

    def _generate_batches(
        self, plan: Plan, round_range: range, holdout_share: float
    ) -> Iterator[Batch]:
        """Sample the requests of `round_range` and their pages, as `PageDistribution` would."""
        request_counts = self._rng.multinomial(len(round_range), self._kind_probabilities)
        for kind_index, request_count in enumerate(request_counts.tolist()):
            feasible = self.world.feasible_sets[kind_index]
            holdout_count = int(self._rng.binomial(request_count, holdout_share))
            if policy_count := request_count - holdout_count:
                served = sample_page_counts(plan, feasible, policy_count, self._rng)
                yield Batch(round_range, kind_index, False, *served)
            if holdout_count:
                uniform_plan = UniformPlan(plan.catalog)
                served = sample_page_counts(uniform_plan, feasible, holdout_count, self._rng)
                yield Batch(round_range, kind_index, True, *served)

    def record_batch(self, batch: Batch) -> Batch:
        """Count the batch's decisions and impressions, sample its clicks and add its regret."""
        world, kind_index, accumulator = self.world, batch.kind_index, self._accumulator
        group_index = HOLDOUT_GROUP if batch.holdout else POLICY_GROUP
        stratum = Stratum.from_request(world.requests[kind_index], group_index)
        page_indices, keys = encode_page_cells(batch.pages, stratum.key)
        cell_indices = accumulator.find_cell_indices(keys)
        decision_count = int(batch.serve_counts.sum())
        impressions = batch.serve_counts[page_indices]
        time_multiplier = self._compute_time_multiplier(batch.round_range)
        multiplier = time_multiplier * world.scenario.requests[kind_index].click_multiplier
        ctrs = np.minimum(self._cell_ctrs[cell_indices] * multiplier, 1)

        accumulator.add_decisions(stratum, decision_count)
        self._record_impressions(cell_indices, impressions, ctrs, batch.round_range)

        optimal_reward = self._optimal_rewards[kind_index] * time_multiplier
        if time_multiplier != 1 and world.catalog.cost_per_ad:  # the best page may change
            optimal_reward = world.get_optimal_reward(kind_index, None, time_multiplier)
        optimal_reward *= decision_count
        cell_rewards = ctrs * self._cell_values[cell_indices] - self.world.catalog.cost_per_ad
        self.optimal_reward += optimal_reward
        # Rounding can make the difference slightly negative.
        self.regret += max(optimal_reward - float(impressions @ cell_rewards), 0.0)
        return batch

    def _record_impressions(
        self, cell_indices: Ints, impressions: Ints, ctrs: Floats, round_range: range
    ) -> tuple[Ints, Floats | None]:
        """Return the sampled clicks by cell, and each click's arrival time if it is delayed."""
        self._accumulator.add_impressions(cell_indices, impressions)
        clicks = self._rng.binomial(impressions, ctrs)
        return clicks, self._click_queue.enqueue_clicks(cell_indices, clicks, round_range)

    def _compute_time_multiplier(self, round_range: range) -> float:
        swing = self.world.scenario.swing
        if swing is None:
            return 1.0
        # The mean of a sine over an interval is its midpoint value times a sinc of the length.
        angle = math.pi * (round_range.start + round_range.stop) / swing.period + self._swing_phase
        attenuation = float(np.sinc(len(round_range) / swing.period))
        return 1 + swing.amplitude * math.sin(angle) * attenuation
