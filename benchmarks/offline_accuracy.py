"""Bias, coverage and interval width of the estimators, on simulated logs with known values."""

import argparse
from collections import defaultdict
from contextlib import suppress

import numpy as np

from benchmarks.simulated_logs import build_log, compute_uniform_value, simulate_decisions
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.off_policy import evaluate_target
from policy_core.evaluation.targets import (
    Target,
    build_fixed_page_target,
    build_uniform_distribution,
)
from policy_core.numeric.intervals import Interval
from policy_core.simulation import World
from service.scenario_files import load_scenario


def build_world_with_ctr(scenario_name: str, ctr: float | None) -> World:
    """Scale a scenario's click rates so that uniform pages have `ctr`. None keeps the rates."""
    scenario = load_scenario(scenario_name)
    world = World(scenario)
    if ctr is None:
        return world
    factor = ctr * (scenario.min_size + scenario.max_size) / 2 / compute_uniform_value(world)
    scaled_ctrs = (world.ctrs_by_size * factor).tolist()
    return World(scenario.changed(ads=dict(zip(world.ad_names, scaled_ctrs, strict=True))))


def build_known_targets(world: World) -> dict[str, tuple[Target, float]]:
    """Return each target and its true value, by name."""
    ad_order = np.argsort(world.ctrs_by_size[:, 1])
    median_ads = ad_order[len(ad_order) // 2 :][:2].tolist()
    pages = {
        "best page": world.build_page(world.best_page()),
        "median ads": world.build_page(world.get_ad_names(median_ads)),
    }
    return {
        "uniform": (build_uniform_distribution, compute_uniform_value(world)),
        **{
            name: (build_fixed_page_target(page.ads), float(world.compute_page_ctrs(page).sum()))
            for name, page in pages.items()
        },
    }


def run_trials(
    world: World,
    logging_policy: str,
    decision_count: int,
    trial_count: int,
    target_prefix: str = "",
) -> dict[tuple[str, str], list[Interval]]:
    """Return estimate / true value of each trial that has an estimate, by target and estimator."""
    ratios = defaultdict(list)
    targets = build_known_targets(world)
    for seed in range(trial_count):
        log = build_log(world, simulate_decisions(world, logging_policy, decision_count, seed))
        for target_name, (target, true_value) in targets.items():
            if not target_name.startswith(target_prefix):
                continue
            with suppress(EstimationError):
                for estimator_name, estimate in evaluate_target(log, target).estimates.items():
                    ratios[target_name, estimator_name].append(estimate.scale(1 / true_value))
    return ratios


def summarize_ratios(ratios: list[Interval]) -> dict[str, float]:
    value, low, high = np.array(ratios).T
    return {
        "bias": value.mean() - 1,
        "standard_error": value.std(ddof=1) / len(value) ** 0.5,
        "coverage": ((low <= 1) & (high >= 1)).mean(),
        "width": np.median(high - low),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", default="ads-20x4")
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--decisions", type=int, default=100_000)
    arguments = parser.parse_args()
    print("CTR      logged by     target     estimator trials   bias ± SE  coverage  width/truth")
    summary_format = "{bias:+6.1%} ± {standard_error:4.1%} {coverage:8.1%} {width:12.2f}"
    for ctr in (None, 0.005):
        world = build_world_with_ctr(arguments.scenario, ctr)
        ctr_label = f"{ctr:.1%}" if ctr else "unscaled"
        for logging_policy in ("uniform", "sortucb-plus"):
            results = run_trials(world, logging_policy, arguments.decisions, arguments.trials)
            for (target_name, estimator_name), ratios in results.items():
                labels = f"{ctr_label:8} {logging_policy:13} {target_name:10} {estimator_name:9}"
                summary = summary_format.format(**summarize_ratios(ratios))
                print(labels, f"{len(ratios):6}", summary, flush=True)


if __name__ == "__main__":
    main()
