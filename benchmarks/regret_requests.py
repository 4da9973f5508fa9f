"""The regret of `sortucb-plus` with context and under targeting, with `--holdout auto`.

A plan lasts until the rounds have grown by 3%, as in the tuned GLM's runs.

python -m benchmarks.regret_requests context [--seeds N]
python -m benchmarks.regret_requests targeting [--first SEED] [--count N] [--seeds N]
"""

from dataclasses import replace
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np
import typer

from benchmarks.generated_scenarios import generate_targeted_scenario
from benchmarks.regret_tables import (
    Seeds,
    format_mean,
    print_header,
    print_row,
    replan_every,
)
from benchmarks.scenario_variants import equalize_audiences
from policy_core.policies import POLICIES
from policy_core.policies.sortucb_plus import policy as sortucb_plus
from policy_core.simulation import Conditions, Scenario, simulate
from service.scenario_files import load_scenario

app = typer.Typer(add_completion=False)

CONDITIONS = Conditions(holdout="auto")
_REPLAN_GROWTH = 0.03
TUNED_GLM_REGRETS = {
    "context-crossed": 8_588,
    "context-device": 964,
    "context-irrelevant": 1_972,
    "context-long-tail": 10_945,
    "context-publisher": 7_341,
}
"""From an independent implementation; docs/context.md describes it."""


@app.command("context")
def measure_context(seeds: Seeds = 12) -> None:
    """Compare with the tuned GLM, and an irrelevant context with none."""
    print_header("Scenario", "`sortucb-plus`", "Tuned GLM", "Ratio")
    ratios = []
    for name, reference in TUNED_GLM_REGRETS.items():
        regrets = _measure_regrets(load_scenario(name), seeds)
        ratios.append(float(np.mean(regrets)) / reference)
        print_row(name, format_mean(regrets), f"{reference:,}", f"{ratios[-1]:.2f}")
    conditions = replace(CONDITIONS, send_context=False)
    regrets = _measure_regrets(load_scenario("context-irrelevant"), seeds, conditions)
    print_row("context-irrelevant, context not sent", format_mean(regrets), "", "")
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}, highest {max(ratios):.2f}")


@app.command("targeting")
def measure_targeting(
    first: int = 940_000, count: int = 10, seeds: Seeds = 30, horizon: int = 1_000_000
) -> None:
    """Compare targeted audiences with equal ones, and the latter without the request model."""
    print_header("Scenario", "Targeted", "Equal audiences", "Ratio", "Equal, no request model")
    scenarios = [load_scenario("targeted-audiences")]
    scenarios += map(generate_targeted_scenario, range(first, first + count))
    for scenario in (scenario.changed(horizon=horizon) for scenario in scenarios):
        twin = equalize_audiences(scenario)
        targeted, equal = _measure_regrets(scenario, seeds), _measure_regrets(twin, seeds)
        with patch.object(sortucb_plus, "fit_request_model", return_value=None):
            uncorrected = _measure_regrets(twin, seeds)
        ratio = f"{np.mean(targeted) / np.mean(equal):.2f}"
        print_row(
            scenario.name,
            format_mean(targeted),
            format_mean(equal),
            ratio,
            format_mean(uncorrected),
        )


def _measure_regrets(
    scenario: Scenario, seed_count: int, conditions: Conditions = CONDITIONS
) -> list[float]:
    policy = POLICIES["sortucb-plus"]
    with replan_every(_REPLAN_GROWTH):
        return [
            simulate(scenario, policy, (0, seed), conditions).regret for seed in range(seed_count)
        ]


if __name__ == "__main__":
    app()
