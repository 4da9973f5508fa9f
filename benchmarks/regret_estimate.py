"""The estimated regret against the truth, and the regret itself, with a 1% holdout.

python -m benchmarks.regret_estimate [--seeds N]
"""

import numpy as np
import typer

from benchmarks.regret_tables import (
    BENCHMARK_SCENARIOS,
    Seeds,
    format_mean,
    print_header,
    print_row,
)
from policy_core.analysis.regret import update_regret
from policy_core.analysis.sampled_regret import SampledDecision, StratumSample
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, simulate
from service.scenario_files import load_scenario

HOLDOUT_SHARE = 0.01


def main(seeds: Seeds = 30) -> None:
    print_header(
        "Scenario", "Regret with the holdout", "Median error of the estimate", "Worst error"
    )
    for name in [*BENCHMARK_SCENARIOS, "targeted-audiences"]:
        scenario, true_regrets, relative_errors = load_scenario(name), [], []
        for seed in range(seeds):
            run = simulate(
                scenario, POLICIES["sortucb-plus"], (0, seed), Conditions(holdout=HOLDOUT_SHARE)
            )
            decisions = [
                SampledDecision(request, None if is_holdout else page, HOLDOUT_SHARE)
                for request, page, is_holdout, _ in run.request_sample
                if request.has_features
            ]
            decision_count = sum(
                count
                for stratum, count in run.counts.decisions.items()
                if stratum.segment.restricted
            )
            samples = [StratumSample(0, decision_count, decisions)]
            estimate = update_regret(
                run.catalog, run.counts, None, samples, run.observations
            ).total_regret
            true_regrets.append(run.regret)
            relative_errors.append(abs(estimate / run.regret - 1))
        print_row(
            name,
            format_mean(true_regrets),
            f"{np.median(relative_errors):.0%}",
            f"{max(relative_errors):.0%}",
        )


if __name__ == "__main__":
    typer.run(main)
