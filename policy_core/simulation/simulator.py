"""The simulation loop: build a plan, serve a batch of rounds, update the counts, and repeat."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from policy_core.actions import FeasibleActions, get_action_space
from policy_core.domain.catalog import NO_LAYOUT_CLASS, Pages
from policy_core.domain.cells import HOLDOUT_GROUP, POLICY_GROUP, Stratum
from policy_core.domain.counts import CountAccumulator, Counts
from policy_core.domain.holdout import compute_holdout_share
from policy_core.planning.plan import Phase, Plan, UniformPlan
from policy_core.planning.policy import (
    DEFAULT_SAMPLE_COUNT,
    Policy,
    PolicyInput,
    UnsupportedCatalogError,
    compute_plan_lifetime,
)
from policy_core.policies.ucb.lookahead import LookaheadPolicy
from policy_core.simulation.click_delay import ClickQueue
from policy_core.simulation.compatibility import find_incompatibility, list_withheld_fields
from policy_core.simulation.environment import World
from policy_core.simulation.feature_traffic import FeatureTraffic
from policy_core.simulation.observation_log import ObservationLog
from policy_core.simulation.run import Conditions, Run, WarmStart
from policy_core.simulation.scenario import RequestKind, Scenario
from policy_core.simulation.traffic import Batch, TrafficGenerator

DEFAULT_CONDITIONS, _COLD_START = Conditions(), WarmStart()
MAX_BATCH_SIZE = 1_000_000
MIN_PLANS_PER_PERIOD = 50
_CURVE_GROWTH = 1.001
"""The regret curve gains a point when the round count has grown by this factor."""


def simulate(
    scenario: Scenario,
    policy: Policy[Any],
    seed: int | Sequence[int] = 0,
    conditions: Conditions = DEFAULT_CONDITIONS,
    watch: Callable[[Batch], None] | None = None,
    *,
    warm_start: WarmStart = _COLD_START,
) -> Run:
    """Run `policy` to the scenario's horizon. `watch` is called with every batch served."""
    if reason := find_incompatibility(scenario, policy, conditions):
        raise UnsupportedCatalogError(reason)
    simulation = _Simulation(scenario, policy, seed, conditions, warm_start)
    event_rounds = [event.round for event in scenario.events if event.round < scenario.horizon]
    for stop in [*event_rounds, scenario.horizon]:
        simulation.run_until(stop, watch)
    return simulation.build_result()


class _Simulation:
    def __init__(
        self,
        scenario: Scenario,
        policy: Policy[Any],
        seed: int | Sequence[int],
        conditions: Conditions,
        warm_start: WarmStart,
    ) -> None:
        self.scenario, self.policy, self.conditions = scenario, policy, conditions
        self.prior_counts = warm_start.counts
        self.withheld_fields = list_withheld_fields(scenario, policy, conditions)
        self.policy_rng, traffic_rng, delay_rng, log_rng = np.random.default_rng(seed).spawn(4)
        worlds = self._build_world(0), self._build_world(scenario.horizon)
        accumulator = _build_accumulator(worlds[1], has_holdout=bool(conditions.holdout))
        queue = ClickQueue(accumulator, conditions.click_delay, conditions.delay_law, delay_rng)
        self.click_queue = queue
        self.log = ObservationLog(conditions.half_life, warm_start.observations, log_rng)
        log = self.log if "context" in policy.supported_features else None
        self.traffic = (
            FeatureTraffic(worlds[0], queue, log, traffic_rng)
            if scenario.has_request_features
            else TrafficGenerator(worlds[0], queue, traffic_rng)
        )
        self.allows_lookahead = conditions == Conditions(batch=1) and _is_stationary(scenario)
        self.now = 0
        self.state: Any = None
        self.plan: Plan = UniformPlan(self.traffic.world.catalog)
        self.phases: list[tuple[int, Phase]] = []
        self.curve = [(0, 0.0, 0.0)]  # round count, regret, optimal reward

    def run_until(self, stop: int, on_batch: Callable[[Batch], None] | None) -> None:
        self.traffic.set_world(self._build_world(self.now))
        self.log.expire_snapshot()
        while self.now < stop:
            for batch in self._serve_rounds(self._refresh_plan(), stop):
                if on_batch:
                    on_batch(batch)
                self.now = batch.round_range.stop
            if self.now == stop or self.now >= _CURVE_GROWTH * self.curve[-1][0]:
                self.curve.append((self.now, self.traffic.regret, self.traffic.optimal_reward))

    def build_result(self) -> Run:
        rounds, regrets, optimal_rewards = map(np.array, zip(*self.curve, strict=True))
        world, observations = self.traffic.world, self.log.collect_observations(self.now)
        return Run(
            rounds,
            regrets,
            optimal_rewards,
            self.phases,
            list(map(self._find_modal_page, world.feasible_sets)),
            self._collect_counts(),
            self.state,
            world.catalog,
            observations,
            self.traffic.request_sample,
        )

    def _build_world(self, round_count: int) -> World:
        return World(
            self.scenario,
            round_count,
            self.conditions.half_life,
            send_context="context" not in self.withheld_fields,
            send_predictions="predicted_ctr" not in self.withheld_fields,
        )

    def _collect_counts(self) -> Counts:
        self.click_queue.deliver_clicks(self.now)
        return self.click_queue.accumulator.get_counts()

    def _refresh_plan(self) -> PolicyInput:
        catalog, counts = self.traffic.world.catalog, self._collect_counts()
        batch_size = self._compute_batch_size()
        sample_count = min(DEFAULT_SAMPLE_COUNT, batch_size)
        observations = self.log.get_snapshot(self.now)
        policy_input = PolicyInput(
            catalog, counts, self.now, sample_count, batch_size, self.prior_counts, observations
        )
        self.plan, self.state = self.policy.plan(policy_input, self.state, self.policy_rng)
        if self.plan.phase and not (self.phases and self.phases[-1][1] == self.plan.phase):
            self.phases.append((self.now, self.plan.phase))
        return policy_input

    def _serve_rounds(self, policy_input: PolicyInput, stop: int) -> Iterable[Batch]:
        if not (self.allows_lookahead and isinstance(self.policy, LookaheadPolicy)):
            round_range = range(self.now, min(self.now + policy_input.batch_size, stop))
            share = compute_holdout_share(self.conditions.holdout, policy_input.counts)
            return self.traffic.serve_rounds(self.plan, round_range, share)
        max_rounds, rng = min(stop - self.now, MAX_BATCH_SIZE), self.policy_rng
        ads = self.policy.predict_pages(policy_input, self.state, self.plan, max_rounds, rng)
        pages = Pages(ads, np.full(len(ads), NO_LAYOUT_CLASS))
        serve_counts = np.ones(len(ads), dtype=np.int64)
        batch = Batch(range(self.now, self.now + len(ads)), 0, False, pages, serve_counts)
        return [self.traffic.record_batch(batch)]

    def _compute_batch_size(self) -> int:
        if self.conditions.batch:
            return self.conditions.batch
        swing = self.scenario.swing
        swing_limit = max(1, swing.period / MIN_PLANS_PER_PERIOD) if swing else math.inf
        return int(min(compute_plan_lifetime(self.now), swing_limit, MAX_BATCH_SIZE))

    def _find_modal_page(self, feasible: FeasibleActions) -> list[str] | None:
        """Return the plan's most frequent set of ads, in its most frequent order."""
        if self.plan.is_uniform:
            return None
        page_counts = Counter(map(tuple, self.plan.select_pages(feasible).ads.tolist()))
        set_counts = Counter(frozenset(page) for page in page_counts.elements())
        ads = max(page_counts, key=lambda page: (set_counts[frozenset(page)], page_counts[page]))
        return self.traffic.world.get_ad_names(ads)


def _build_accumulator(final_world: World, *, has_holdout: bool) -> CountAccumulator:
    """Build an accumulator over every cell that can be served up to the horizon."""
    groups = [POLICY_GROUP, HOLDOUT_GROUP] if has_holdout else [POLICY_GROUP]
    requests = final_world.requests
    strata = [Stratum.from_request(request, group) for request in requests for group in groups]
    return CountAccumulator(get_action_space(final_world.catalog).enumerate_cells(strata))


def _is_stationary(scenario: Scenario) -> bool:
    """Return whether all rounds are identically distributed and have a non-empty page."""
    varies = scenario.events or scenario.swing or scenario.requests != [RequestKind()]
    return not (varies or scenario.has_request_features) and len(scenario.ads) >= scenario.min_size
