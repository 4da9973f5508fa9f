"""Replay: run a learning policy on logged outcomes, with the online planning schedule."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS, Pages
from policy_core.domain.cells import Stratum
from policy_core.domain.counts import CountAccumulator
from policy_core.domain.request import Request
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.off_policy import ProgressCallback, ignore_progress
from policy_core.evaluation.replay_sources import (
    CellQueueSource,
    RejectionSamplingSource,
    ReplayBatch,
    ReplaySource,
)
from policy_core.evaluation.training_data import (
    adapt_log_to_policy,
    add_observations,
    build_counts,
)
from policy_core.numeric.arrays import Floats, Ints, group_indices_by_label
from policy_core.numeric.count_intervals import compute_gamma_interval
from policy_core.numeric.intervals import Interval
from policy_core.planning.plan import Plan
from policy_core.planning.policy import (
    DEFAULT_SAMPLE_COUNT,
    Policy,
    PolicyInput,
    compute_plan_lifetime,
)
from policy_core.planning.sampling import sample_pages

_REFIT_GROWTH = 1.1
"""The policy gets new observations, and so refits, when the round count grows by this factor."""


class ReplayRun(NamedTuple):
    """Cumulative totals: 0, followed by the total after each plan."""

    rounds: Ints  # [points]
    gross_rewards: Floats  # [points]
    impressions: Ints  # [points]


@dataclass(frozen=True)
class ReplayResult:
    """One policy's runs on one log. Each run uses a new shuffle of the same rows."""

    runs: list[ReplayRun]
    horizon: int
    cost_per_ad: float
    max_click_value: float

    @property
    def round_counts(self) -> list[int]:
        return [int(run.rounds[-1]) for run in self.runs]

    @property
    def mean_round_count(self) -> int:
        return round(sum(self.round_counts) / len(self.runs))

    @property
    def mean_impression_count(self) -> float:
        return float(np.mean([run.impressions[-1] for run in self.runs]))

    @property
    def is_log_exhausted(self) -> bool:
        return min(self.round_counts) < self.horizon

    def estimate_value(self, max_rounds: float = np.inf) -> Interval:
        """Estimate the net reward per decision over the first `max_rounds` rounds of each run.

        The runs share their rows, so the variance is not divided by the run count.
        """
        round_counts = np.minimum(self.round_counts, max_rounds)
        rewards, impressions = np.transpose(
            [
                [
                    np.interp(round_count, run.rounds, totals)
                    for totals in (run.gross_rewards, run.impressions)
                ]
                for run, round_count in zip(self.runs, round_counts, strict=True)
            ]
        )
        mean_reward, mean_round_count = float(rewards.mean()), float(round_counts.mean())
        residuals = rewards - round_counts * (mean_reward / mean_round_count)
        between_run_variance = float(residuals @ residuals) / max(len(self.runs) - 1, 1)
        variance = mean_reward * self.max_click_value + between_run_variance
        total = compute_gamma_interval(mean_reward, variance, self.max_click_value)
        return total.subtract(self.cost_per_ad * impressions.mean()).scale(1 / mean_round_count)


def replay_policy(
    log: AggregatedLog,
    policy: Policy[Any],
    run_count: int = 5,
    horizon: int | None = None,
    seed: int = 0,
    on_progress: ProgressCallback = ignore_progress,
) -> ReplayResult:
    """Replay `policy` on `log`, a result of `select_replayable_rows`.

    `horizon` limits the rounds and is also the paper's T, as in the simulator.
    """
    log = adapt_log_to_policy(log, policy)
    catalog = replace(log.catalog, horizon=horizon or log.catalog.horizon)
    source_class = CellQueueSource if log.granularity == "cell" else RejectionSamplingSource
    runs = []
    for rng in np.random.default_rng(seed).spawn(run_count):
        run = _run_replay(replace(log, catalog=catalog), policy, source_class(log, rng), rng)
        if not run.rounds[-1]:
            raise EstimationError(
                f"the log is too small: {policy.name} exhausted it in the first round"
            )
        runs.append(run)
        on_progress(len(runs) / run_count)
    return ReplayResult(runs, catalog.horizon, catalog.cost_per_ad, log.max_click_value)


def _run_replay(
    log: AggregatedLog, policy: Policy[Any], source: ReplaySource, rng: Generator
) -> ReplayRun:
    catalog, accumulator = log.catalog, CountAccumulator(build_counts(log).cells)
    state, round_count, increments = None, 0, [(0, 0.0, 0)]
    # By cell, an outcome depends on no feature of its request except the context.
    has_observations = bool(catalog.context_features) or log.granularity == "page"
    observations, observed_count, pending_entries = None, 0, []
    while round_count < catalog.horizon:
        batch_size = min(compute_plan_lifetime(round_count), catalog.horizon - round_count)
        sample_count = min(DEFAULT_SAMPLE_COUNT, batch_size)
        counts = accumulator.get_counts()
        policy_input = PolicyInput(
            catalog, counts, round_count, sample_count, batch_size, observations=observations
        )
        plan, state = policy.plan(policy_input, state, rng)
        sampler = partial(_sample_pages_by_request, plan, log.requests, rng)
        batch = source.draw_batch(sampler, batch_size)
        _accumulate_batch(accumulator, batch)
        round_count += batch.round_count
        increments.append((batch.round_count, batch.gross_reward, len(batch.clicks)))
        if has_observations:
            pending_entries.append((batch.request_indices, batch.cell_keys, batch.clicks))
        if pending_entries and round_count >= _REFIT_GROWTH * observed_count:
            request_indices, keys, clicks = map(np.concatenate, zip(*pending_entries, strict=True))
            entries = request_indices, keys, np.ones_like(clicks), clicks
            observations = add_observations(observations, log.requests, entries, rng)
            observed_count, pending_entries = round_count, []
        if batch.round_count < batch_size:
            break
    return ReplayRun(*map(np.cumsum, zip(*increments, strict=True)))


def _sample_pages_by_request(
    plan: Plan, requests: list[Request], rng: Generator, request_indices: Ints
) -> Pages:
    ads = np.full((len(request_indices), plan.catalog.max_size), NO_AD)
    classes = np.full(len(request_indices), NO_LAYOUT_CLASS)
    for request_index, indices in group_indices_by_label(request_indices):
        feasible = plan.action_space.restrict(requests[request_index])
        ads[indices], classes[indices] = sample_pages(plan, feasible, len(indices), rng)
    return Pages(ads, classes)


def _accumulate_batch(accumulator: CountAccumulator, batch: ReplayBatch) -> None:
    cell_indices = accumulator.find_cell_indices(batch.cell_keys)
    for stratum_key, indices in group_indices_by_label(batch.stratum_keys):
        accumulator.add_decisions(Stratum.from_key(stratum_key), len(indices))
    accumulator.add_impressions(cell_indices, np.ones_like(cell_indices))
    accumulator.add_clicks(cell_indices, batch.clicks)
