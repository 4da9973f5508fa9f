"""The regret of `sortucb-plus` with the "auto" holdout, against `thompson` with no holdout.

python -m benchmarks.regret built-in [--horizon T]
python -m benchmarks.regret generated --first SEED [--count N]
"""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

import numpy as np
import typer

from benchmarks.generated_scenarios import generate_scenario
from benchmarks.regret_tables import (
    BENCHMARK_SCENARIOS,
    Cores,
    Seeds,
    format_mean,
    print_header,
    print_row,
    run_scenario,
)
from policy_core.simulation import Conditions, Scenario
from service.scenario_files import load_scenario

app = typer.Typer(add_completion=False)


@app.command("built-in")
def compare_built_in(
    seeds: Seeds = 30, thompson_seeds: Seeds = 30, horizon: int = 1_000_000, cores: Cores = None
) -> None:
    """Compare on the nine benchmark scenarios."""
    scenarios = {name: load_scenario(name).changed(horizon=horizon) for name in BENCHMARK_SCENARIOS}
    _compare_policies(scenarios.items(), seeds, thompson_seeds, cores)


@app.command("generated")
def compare_generated(
    first: int = typer.Option(help="The first scenario's seed. Tuning used 0 to 519."),
    count: int = 30,
    seeds: Seeds = 30,
    thompson_seeds: Seeds = 30,
    cores: Cores = None,
) -> None:
    """Compare on random scenarios."""
    scenarios = ((seed, generate_scenario(seed)) for seed in range(first, first + count))
    labelled_scenarios = ((f"{seed}: {scenario.about}", scenario) for seed, scenario in scenarios)
    _compare_policies(labelled_scenarios, seeds, thompson_seeds, cores)


def _compare_policies(
    scenarios: Iterable[tuple[str, Scenario]], seeds: int, thompson_seeds: int, cores: int | None
) -> None:
    def measure_regrets(scenario: Scenario) -> tuple[list[float], list[float]]:
        policy_runs = run_scenario(scenario, seeds, cores, Conditions(holdout="auto"))
        thompson_runs = run_scenario(scenario, thompson_seeds, cores, policy_name="thompson")
        return [run.regret for run in policy_runs], [run.regret for run in thompson_runs]

    print_comparison((name, *measure_regrets(scenario)) for name, scenario in scenarios)


def print_comparison(rows: Iterable[tuple[str, Sequence[float], Sequence[float]]]) -> None:
    """Each row is a scenario's name, the regrets of `sortucb-plus`, and those of `thompson`."""
    print_header(
        "Scenario", "`sortucb-plus`", "`thompson`", "Ratio", "Worst run to `thompson`'s mean"
    )
    run_ratios = []
    for name, regrets, thompson_regrets in rows:
        run_ratios.append(ratios := np.array(regrets) / np.mean(thompson_regrets))
        means = map(format_mean, (regrets, thompson_regrets))
        print_row(name, *means, f"{ratios.mean():.2f}", f"{ratios.max():.2f}")
    mean_ratios, is_over = np.mean(run_ratios, axis=1), np.array(run_ratios) > 2
    print(f"\nGeometric mean {geometric_mean(mean_ratios):.3f}, highest {max(mean_ratios):.2f}")
    print(f"{is_over.sum()} of {is_over.size} runs lost over twice `thompson`'s mean")


if __name__ == "__main__":
    app()
