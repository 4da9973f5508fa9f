"""The regret of `sortucb-plus` with each correction turned off, as a multiple of that with it on.

python -m benchmarks.ablation [--count N]

Scenarios take the four kinds of traffic in turn. All variants of a scenario have the same seed.
"""

from collections import defaultdict
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import numpy as np
import typer

from benchmarks.generated_scenarios import generate_scenario
from benchmarks.regret_tables import print_header, print_row, replan_every
from benchmarks.scenario_variants import add_ctr_oscillation
from policy_core.policies.sortucb_plus import SortUcbPlusConfig, build_policy
from policy_core.simulation import Conditions, simulate
from policy_core.simulation.summary import compute_margin

CLICK_DELAY = 50_000
CYCLE_PERIOD = 500_000


class Traffic(NamedTuple):
    has_delay: bool
    has_cycle: bool


class Ablation(NamedTuple):
    overrides: dict[str, Any]
    """Values by dotted path in `SortUcbPlusConfig`."""
    needs_delay: bool = False


TRAFFIC = {
    "Steady": Traffic(has_delay=False, has_cycle=False),
    "Delay": Traffic(has_delay=True, has_cycle=False),
    "Cycle": Traffic(has_delay=False, has_cycle=True),
    "Both": Traffic(has_delay=True, has_cycle=True),
}
ABLATIONS = {
    "Upper bound on an ad's sample": Ablation({"exploration.ad_exploration_coefficient": 100.0}),
    "Class pruning": Ablation({"exploration.prune_classes": False}),
    "Learned prior scales": Ablation(
        {
            "model.hyperparameters.cold_start_update_count": 0,
            "model.hyperparameters.scale_update_growth": inf,
        }
    ),
    "Time effects": Ablation({"time_effects.min_period_clicks": inf}),
    "Delay correction": Ablation({"evidence.delay.enabled": False}, needs_delay=True),
    "Pending clicks narrow the bound": Ablation(
        {"exploration.pending_click_weight": 0.0}, needs_delay=True
    ),
    "Pending clicks are noise in a period": Ablation(
        {"time_effects.pending_click_relative_error": 0.0}, needs_delay=True
    ),
}


def main(
    first: int = 0,
    count: int = 400,
    max_ad_count: int = typer.Option(500, help="Skip larger scenarios, which are slow."),
    replan_growth: float = typer.Option(0.1, help="The simulator's default is 0.01."),
) -> None:
    log_ratios: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    seeds = range(first, first + count)
    kept_seeds = [seed for seed in seeds if len(generate_scenario(seed).ads) <= max_ad_count]
    with replan_every(replan_growth):
        for index, seed in enumerate(kept_seeds):
            title, traffic = list(TRAFFIC.items())[index % len(TRAFFIC)]
            baseline = _measure_regret(seed, traffic, {})
            for name, ablation in ABLATIONS.items():
                if traffic.has_delay or not ablation.needs_delay:
                    log_ratio = np.log(
                        _measure_regret(seed, traffic, ablation.overrides) / baseline
                    )
                    log_ratios[name, title].append(log_ratio)
                    log_ratios[name, "All"].append(log_ratio)
    print(f"{len(kept_seeds)} scenarios")
    print_header("Turned off", *TRAFFIC, "All")
    for name in ABLATIONS:
        print_row(name, *(_format_ratio(log_ratios[name, title]) for title in [*TRAFFIC, "All"]))


def override_field[ConfigT](config: ConfigT, path: str, value: object) -> ConfigT:
    """Return a copy of the dataclass `config` with `value` at the dotted `path`."""
    name, _, nested_path = path.partition(".")
    if nested_path:
        value = override_field(getattr(config, name), nested_path, value)
    return replace(config, **{name: value})  # type: ignore[type-var]


def _measure_regret(seed: int, traffic: Traffic, overrides: dict[str, Any]) -> float:
    scenario, config = generate_scenario(seed), SortUcbPlusConfig()
    if traffic.has_cycle:
        scenario = add_ctr_oscillation(scenario, CYCLE_PERIOD)
    for path, value in overrides.items():
        config = override_field(config, path, value)
    conditions = Conditions(click_delay=CLICK_DELAY * traffic.has_delay)
    return simulate(scenario, build_policy(config), seed, conditions).regret


def _format_ratio(log_ratios: list[float]) -> str:
    """Format the geometric mean with its 95% interval."""
    if not log_ratios:
        return ""
    margin = compute_margin(np.array(log_ratios))
    mean, low, high = np.exp(np.mean(log_ratios) + np.array([0, -margin, margin]))
    return f"{mean:.2f} ({low:.2f} to {high:.2f})"


if __name__ == "__main__":
    typer.run(main)
