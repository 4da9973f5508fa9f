"""Simulation runs on a process pool, with a progress bar on stderr."""

import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing import get_context
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from policy_core.domain.counts import EMPTY_COUNTS
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Run, Scenario, simulate


class Trial(NamedTuple):
    scenario: Scenario
    policy_name: str
    conditions: Conditions = Conditions()


class _Job(NamedTuple):
    trial: Trial
    seed: tuple[int, int]


def run_trials(
    trials: Sequence[Trial], run_count: int, seed: int = 0, process_count: int | None = None
) -> list[list[Run]]:
    """Return `run_count` runs per trial, without their counts, observations and policy state.

    Run `i` has the seed `(seed, i)`, so results are independent of `process_count`.
    """
    jobs = [_Job(trial, (seed, index)) for trial in trials for index in range(run_count)]
    console = Console(stderr=True)
    results = _run_jobs(jobs, min(process_count or os.cpu_count() or 1, len(jobs)))
    runs = list(
        track(results, "Simulating", len(jobs), console=console, disable=not console.is_terminal)
    )
    return [runs[start : start + run_count] for start in range(0, len(jobs), run_count)]


def _run_jobs(jobs: list[_Job], process_count: int) -> Iterator[Run]:
    if process_count == 1:
        yield from map(_run_job, jobs)
        return
    # Only the parent handles SIGINT: exiting the `with` block terminates the workers.
    ignore_sigint = signal.signal, (signal.SIGINT, signal.SIG_IGN)
    with get_context("spawn").Pool(process_count, *ignore_sigint) as pool:
        yield from pool.imap(_run_job, jobs)


def _run_job(job: _Job) -> Run:
    trial = job.trial
    run = simulate(trial.scenario, POLICIES[trial.policy_name], job.seed, trial.conditions)
    return replace(run, counts=EMPTY_COUNTS, state=None, observations=None, request_sample=[])
