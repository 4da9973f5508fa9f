"""`sortucb-plus` under late clicks and changing traffic, over a million rounds.

python -m benchmarks.regret_traffic delay
python -m benchmarks.regret_traffic change
"""

from collections import Counter
from functools import partial

import numpy as np
import typer

from benchmarks import scenario_variants
from benchmarks.regret_tables import (
    Cores,
    Seeds,
    compute_mean_regret,
    format_mean,
    print_header,
    print_row,
    run_scenario,
)
from policy_core.simulation import Conditions, Scenario, World
from service.scenario_files import load_scenario

app = typer.Typer(add_completion=False)

DELAYS = {
    "Mean 5,000": Conditions(click_delay=5_000),
    "Mean 50,000": Conditions(click_delay=50_000),
    "Mean 5,000, heavy tail": Conditions(click_delay=5_000, delay_law="pareto"),
}


@app.command("delay")
def measure_delay(seeds: Seeds = 30, cores: Cores = None, only: str | None = None) -> None:
    """Mean regret with late clicks, and as a multiple of that without."""
    print_header("Scenario", "No delay", *DELAYS)
    for name in [only] if only else ["ads-20x4", "ads-100x6", "kdd-search-ads"]:
        run_with = partial(run_scenario, load_scenario(name), seeds, cores)
        instant_regret = compute_mean_regret(run_with())
        delayed_regrets = [
            compute_mean_regret(run_with(conditions)) for conditions in DELAYS.values()
        ]
        print_row(
            name,
            f"{instant_regret:,.0f}",
            *(f"{regret:,.0f} ({regret / instant_regret:.2f})" for regret in delayed_regrets),
        )


@app.command("change")
def measure_changes(seeds: Seeds = 30, cores: Cores = None) -> None:
    """A new ad, a CTR drop, oscillations, two request segments and a high cost, on ads-20x4."""
    scenario = load_scenario("ads-20x4")
    print_header("Case", "Measure", "Result")
    for measure in (
        _measure_new_ad,
        _measure_ctr_drop,
        _measure_oscillation,
        _measure_mobile_segment,
        _measure_high_cost,
    ):
        measure(scenario, seeds, cores)


def _measure_new_ad(scenario: Scenario, seeds: int, cores: int | None) -> None:
    delays = [
        scenario_variants.measure_adoption_delay(scenario, (0, seed), Conditions())
        for seed in range(seeds)
    ]
    result = f"median {np.median(delays):,.0f}, longest {max(delays):,.0f}"
    print_row("A better ad joins", "rounds until it is permanently on most pages", result)


def _measure_ctr_drop(scenario: Scenario, seeds: int, cores: int | None) -> None:
    changed_scenario, end = scenario_variants.add_ctr_drop(scenario), scenario.horizon
    for policy, half_life in [("sortucb-plus", 1e5), ("sortucb-plus", None), ("thompson", 1e5)]:
        runs = run_scenario(changed_scenario, seeds, cores, Conditions(half_life=half_life), policy)
        discounting = f"half-life {half_life:,.0f}" if half_life else "no discounting"
        later_regret = format_mean([run.compute_regret(end // 2, end) for run in runs])
        print_row(
            "The best ad's CTR drops", f"regret after it: `{policy}`, {discounting}", later_regret
        )


def _measure_oscillation(scenario: Scenario, seeds: int, cores: int | None) -> None:
    for period in (100_000, 1_000_000):
        runs = run_scenario(
            scenario_variants.add_ctr_oscillation(scenario, period),
            seeds,
            cores,
            Conditions(holdout=0.01),
        )
        lost_shares = np.array([run.share_lost(900_000, 1_000_000) for run in runs])
        result = f"{(lost_shares > 0.03).sum()} of {seeds}; the worst loses {lost_shares.max():.1%}"
        print_row(
            f"An oscillation of period {period:,}",
            "runs losing over 3% of the last 100,000",
            result,
        )


def _measure_mobile_segment(scenario: Scenario, seeds: int, cores: int | None) -> None:
    runs = run_scenario(scenario_variants.add_mobile_segment(scenario), seeds, cores)
    sizes = Counter(len(run.final_pages[0] or ()) for run in runs)
    correct_count = sizes[len(World(scenario).best_page())]
    print_row(
        "Half request one ad",
        "runs where the rest end on the best size",
        f"{correct_count} of {seeds}",
    )


def _measure_high_cost(scenario: Scenario, seeds: int, cores: int | None) -> None:
    cases = {
        "Ads are profitable except at low CTR": scenario_variants.add_ctr_oscillation(
            scenario_variants.add_cost_per_ad(scenario, 0.85), 200_000
        ),
        "No ad is profitable": scenario_variants.add_cost_per_ad(scenario, 1.2),
    }
    for name, priced_scenario in cases.items():
        runs = run_scenario(priced_scenario, seeds, cores)
        optimal_reward = np.mean([run.optimal_rewards[-1] for run in runs])
        print_row(
            name,
            f"regret, of an optimal reward of {optimal_reward:,.0f}",
            format_mean([run.regret for run in runs]),
        )


if __name__ == "__main__":
    app()
