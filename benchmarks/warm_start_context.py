"""The early regret of `sortucb-plus` with context, after an import of uniform decisions.

python -m benchmarks.warm_start_context [--seeds N]
"""

from dataclasses import replace

import numpy as np
import typer

from benchmarks.regret_tables import Seeds, format_mean, print_header, print_row, replan_every
from policy_core.domain.cells import IMPORTED_RANDOMIZED_GROUP, Cells, Stratum, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.numeric.arrays import Ints
from policy_core.numeric.hashing import combine_hashes
from policy_core.policies.sortucb_plus import POLICY
from policy_core.simulation import Conditions, Scenario, WarmStart, simulate
from service.scenario_files import load_scenario

LOGGED_DECISION_COUNT, HORIZON = 200_000, 100_000


def sample_uniform_log(scenario: Scenario, seed: int) -> WarmStart:
    """Serve only the holdout, and relabel its counts and observations as imported."""
    logging_scenario = scenario.changed(horizon=LOGGED_DECISION_COUNT)
    with replan_every(1.0):
        run = simulate(logging_scenario, POLICY, (1, seed), Conditions(holdout=1.0))
    counts, observations = run.counts, run.observations
    assert observations is not None
    is_served = counts.impressions > 0
    segment_index = int(counts.cells.segment_index[is_served][0])
    stratum = Stratum(segment_index, IMPORTED_RANDOMIZED_GROUP)

    def relabel_cells(cells: Cells) -> Ints:
        return encode_cell_key(cells.ad, cells.page_class, cells.size, cells.position, stratum.key)

    return WarmStart(
        Counts(
            Cells(relabel_cells(counts.cells)[is_served]),
            counts.impressions[is_served],
            counts.clicks[is_served],
            {stratum: LOGGED_DECISION_COUNT},
        ),
        replace(
            observations,
            time=0.0,
            row_keys=combine_hashes(observations.row_keys, stratum.key),
            cell_keys=relabel_cells(observations.cells),
        ),
    )


def main(name: str = "context-publisher", seeds: Seeds = 4) -> None:
    scenario, conditions = load_scenario(name).changed(horizon=HORIZON), Conditions(holdout="auto")
    cold, warm = [], []
    for seed in range(seeds):
        log = sample_uniform_log(scenario, seed)
        with replan_every(0.1):
            cold.append(simulate(scenario, POLICY, seed, conditions).regret)
            warm.append(simulate(scenario, POLICY, seed, conditions, warm_start=log).regret)
    print_header("Cold start", "After the import", "Ratio")
    print_row(format_mean(cold), format_mean(warm), f"{np.mean(warm) / np.mean(cold):.2f}")


if __name__ == "__main__":
    typer.run(main)
