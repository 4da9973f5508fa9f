"""The length of a replay on a uniform log, and its agreement with live runs of the policy."""

import argparse

import numpy as np

from benchmarks.simulated_logs import build_log, simulate_decisions
from policy_core.evaluation.dataset import Granularity
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.replay import replay_policy
from policy_core.evaluation.replay_eligibility import select_replayable_rows
from policy_core.numeric.arrays import Floats
from policy_core.policies import POLICIES
from policy_core.simulation import Scenario, World, simulate
from service.scenario_files import load_scenario

RUNS_PER_LOG = 5
"""The default of `sortucb replay --runs`."""
FOUR_ADS = Scenario(
    name="4 ads, sizes 1 and 2",
    max_size=2,
    ads={"a": [0.30, 0.24], "b": [0.20, 0.16], "c": [0.10, 0.08], "d": [0.05, 0.04]},
    position_weights=[[1.0], [1.0, 0.7]],
)


def compute_live_values(
    scenario: Scenario, policy_name: str, horizon: int, run_count: int
) -> Floats:  # [runs]
    """Return the expected clicks per decision of each simulated run."""
    scenario = scenario.changed(horizon=horizon)
    runs = [simulate(scenario, POLICIES[policy_name], seed) for seed in range(run_count)]
    return np.array([(run.optimal_rewards[-1] - run.regret) / horizon for run in runs])


def compute_replay_estimates(
    scenario: Scenario,
    policy_name: str,
    by: Granularity,
    decision_count: int,
    horizon: int,
    log_count: int,
    run_count: int,
) -> Floats:  # [logs, 3]
    """Return the replay estimate (value, low, high) from each of `log_count` uniform logs."""
    world, estimates = World(scenario), []
    for seed in range(log_count):
        decisions = simulate_decisions(world, "uniform", decision_count, seed)
        log = select_replayable_rows(build_log(world, decisions, by))
        result = replay_policy(log, POLICIES[policy_name], run_count, horizon, seed)
        if result.is_log_exhausted:
            raise ValueError(f"{decision_count=} is too small for {horizon=}")
        estimates.append(result.estimate_value())
    return np.array(estimates)


def format_mean(values: Floats) -> str:
    return f"{values.mean():.4f} ± {values.std(ddof=1) / len(values) ** 0.5:.4f}"


def print_agreement(
    scenario: Scenario, by: Granularity, decision_count: int, horizon: int, log_count: int
) -> None:
    print(f"{scenario.name}, by {by}: clicks per decision over {horizon:,} rounds ± standard error")
    for policy_name in ("sortucb-plus", "sortucb", "uniform"):
        live_values = compute_live_values(scenario, policy_name, horizon, RUNS_PER_LOG * log_count)
        value, low, high = compute_replay_estimates(
            scenario, policy_name, by, decision_count, horizon, log_count, RUNS_PER_LOG
        ).T
        covering_count = ((low <= live_values.mean()) & (live_values.mean() <= high)).sum()
        print(
            f"  {policy_name:13} live {format_mean(live_values)}  replay {format_mean(value)}  "
            f"coverage {covering_count}/{log_count}"
        )


def print_replay_lengths(scenario: Scenario) -> None:
    world = World(scenario)
    print(f"1,000,000 uniform decisions on {scenario.name}, sortucb-plus:")
    for seed in range(3):
        decisions = simulate_decisions(world, "uniform", 1_000_000, seed)
        log = select_replayable_rows(build_log(world, decisions))
        result = replay_policy(log, POLICIES["sortucb-plus"])
        print(
            f"  by cell, log {seed}: {result.mean_round_count:,} rounds, "
            f"the mean of {result.round_counts}"
        )
    try:
        select_replayable_rows(build_log(world, decisions, "page"))
    except EstimationError as error:
        print(f"  by page: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=12)
    log_count, ads_20x4 = parser.parse_args().logs, load_scenario("ads-20x4")
    print_agreement(FOUR_ADS, "page", decision_count=30_000, horizon=1_000, log_count=log_count)
    print_agreement(ads_20x4, "cell", decision_count=450_000, horizon=5_000, log_count=log_count)
    print_replay_lengths(ads_20x4)


if __name__ == "__main__":
    main()
