"""`sortucb` round by round against a reference implementation, and each policy's CPU time.

python -m benchmarks.paper_policies exact SCENARIO... [--runs N] [--transcribed N]
python -m benchmarks.paper_policies speed
"""

import time
from random import Random

import numpy as np
import typer

from benchmarks.regret_tables import format_mean
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Scenario, World, simulate
from policy_core.simulation.compatibility import find_incompatibility
from policy_core.simulation.summary import compute_phase_entries
from service.scenario_files import load_scenario
from tests.policy_core.policies.algorithm_1 import run_algorithm_1

app = typer.Typer(add_completion=False)


@app.command("exact")
def compare_with_reference(scenarios: list[str], runs: int = 10, transcribed: int = 0) -> None:
    """Print the regret at --batch 1, and that of --transcribed runs of the reference."""
    for scenario in map(load_scenario, scenarios):
        started_at, conditions = time.process_time(), Conditions(batch=1)
        results = [
            simulate(scenario, POLICIES["sortucb"], (0, seed), conditions) for seed in range(runs)
        ]
        run_time_s = (time.process_time() - started_at) / runs
        entries = compute_phase_entries(results)
        phases = ", ".join(f"{entry.phase} {entry.round:,}" for entry in entries)
        regret = format_mean([run.regret for run in results])
        print(f"{scenario.name}: {regret}; {phases}; {run_time_s:.1f} s per run")
        if transcribed:
            regrets = [_run_reference(scenario, seed) for seed in range(transcribed)]
            print("  reference:", format_mean(regrets))


@app.command("speed")
def measure_speed(scenario: str = "ads-100x6", repeats: int = 3) -> None:
    """Print the median CPU time of one run at the default batch size."""
    loaded_scenario = load_scenario(scenario)
    for name, policy in POLICIES.items():
        if not find_incompatibility(loaded_scenario, policy, Conditions()):
            timestamps = [time.process_time()]
            for seed in range(repeats):
                simulate(loaded_scenario, policy, seed)
                timestamps.append(time.process_time())
            print(f"{name}: {np.median(np.diff(timestamps)):.2f} s")


def _run_reference(scenario: Scenario, seed: int) -> float:
    """Return one run's regret. `scenario` must have no position bias."""
    world, rng = World(scenario), Random(seed)
    ctrs_by_size, total_reward = world.ctrs_by_size.T.tolist(), 0.0
    algorithm = run_algorithm_1(len(world.ad_names), scenario.max_size, scenario.horizon, frozenset)
    _, page = next(algorithm)
    for _ in range(scenario.horizon):
        ctrs = ctrs_by_size[len(page) - 1]
        total_reward += sum(ctrs[ad] for ad in page)
        _, page = algorithm.send({ad for ad in page if rng.random() < ctrs[ad]})
    return scenario.horizon * world.get_optimal_reward() - total_reward


if __name__ == "__main__":
    app()
