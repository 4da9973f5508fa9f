"""Options, runs and Markdown output that the regret benchmarks share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Annotated
from unittest.mock import patch

import numpy as np
import typer

from policy_core.planning import policy
from policy_core.simulation import Conditions, Run, Scenario
from policy_core.simulation.summary import compute_margin
from service.simulation.runner import Trial, run_trials

DEFAULT_CONDITIONS = Conditions()
BENCHMARK_SCENARIOS = [
    "ads-100x6",
    "ads-20x4",
    "kdd-search-ads",
    "order-broken-30x4",
    "paper-6x4",
    "paper-8x8",
    "ties-12x4",
    "warped-30x5",
    "zozo-men",
]

Seeds = Annotated[int, typer.Option(min=1, help="Runs of each case.")]
Cores = Annotated[int | None, typer.Option(min=1, help="Processes; one per core by default.")]


def run_scenario(
    scenario: Scenario,
    seed_count: int,
    process_count: int | None,
    conditions: Conditions = DEFAULT_CONDITIONS,
    policy_name: str = "sortucb-plus",
) -> list[Run]:
    """Return the same runs as `sortucb simulate --runs SEED_COUNT`."""
    trial = Trial(scenario, policy_name, conditions)
    return run_trials([trial], seed_count, process_count=process_count)[0]


def replan_every(growth: float) -> AbstractContextManager[float]:
    """Make this process's simulations replan when the round count has grown by `growth`."""
    return patch.object(policy, "REPLAN_GROWTH", growth)


def compute_mean_regret(runs: Sequence[Run]) -> float:
    return float(np.mean([run.regret for run in runs]))


def format_mean(samples: Sequence[float]) -> str:
    """Format the mean of `samples` with its 95% margin."""
    return f"{np.mean(samples):,.0f} ± {compute_margin(np.array(samples)):,.0f}"


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
