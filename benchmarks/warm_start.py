"""The regret of `sortucb-plus` after imported logs or a shadow period, against a cold start.

python -m benchmarks.warm_start
"""

from typing import NamedTuple

import numpy as np
import typer
from numpy.random import Generator

from benchmarks.regret_tables import Seeds, format_mean, print_header, print_row, replan_every
from policy_core.actions import get_action_space
from policy_core.domain.cells import (
    CONTROL_GROUP,
    IMPORTED_OBSERVATIONAL_GROUP,
    IMPORTED_RANDOMIZED_GROUP,
    Cells,
    Stratum,
    encode_page_cells,
)
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.request import Request
from policy_core.planning.policy import REPLAN_GROWTH
from policy_core.policies.sortucb_plus import POLICY
from policy_core.simulation import Run, Scenario, WarmStart, World, simulate
from service.scenario_files import load_scenario

_SAMPLED_PAGE_COUNT = 20_000


class LogSpec(NamedTuple):
    group_index: int
    decision_count: int
    favoured_ad_fraction: float = 0.0
    """The logger shows this fraction of the ads, the poorest, only to high-CTR users."""


LOGS = {
    "Uniform import": LogSpec(IMPORTED_RANDOMIZED_GROUP, 200_000),
    "The same without propensities": LogSpec(IMPORTED_OBSERVATIONAL_GROUP, 200_000),
    "Import that favours the poorest ad": LogSpec(IMPORTED_OBSERVATIONAL_GROUP, 200_000, 0.05),
    "Shadow period that favours it": LogSpec(CONTROL_GROUP, 10_000_000, 0.05),
    "Shadow period that favours the poorer half": LogSpec(CONTROL_GROUP, 10_000_000, 0.5),
}


def main(name: str = "ads-20x4", seeds: Seeds = 30, replan_growth: float = REPLAN_GROWTH) -> None:
    scenario = load_scenario(name)
    print_header("Before the first round", "First 100,000", "Ratio", "All rounds", "Ratio")
    cold_means = None
    for title, spec in {"Nothing": None, **LOGS}.items():
        with replan_every(replan_growth):
            runs = [simulate_after_log(scenario, spec, seed) for seed in range(seeds)]
        early, total = [run.compute_regret(0, 100_000) for run in runs], [r.regret for r in runs]
        means = np.mean([early, total], axis=1)
        cold_means = means if cold_means is None else cold_means
        early_ratio, total_ratio = (f"{ratio:.2f}" for ratio in means / cold_means)
        print_row(title, format_mean(early), early_ratio, format_mean(total), total_ratio)


def simulate_after_log(scenario: Scenario, spec: LogSpec | None, seed: int) -> Run:
    log = sample_log(World(scenario), spec, np.random.default_rng(seed)) if spec else EMPTY_COUNTS
    return simulate(scenario, POLICY, seed, warm_start=WarmStart(log))


def sample_log(world: World, spec: LogSpec, rng: Generator) -> Counts:
    """Return the counts of uniform pages, in two audiences if some ads are favoured.

    A fifth of the users see only those ads, at 3 times the CTR. The rest see the others, at half.
    """
    favoured_count = round(spec.favoured_ad_fraction * world.catalog.ad_count)
    favoured = tuple(sorted(world.ctrs_by_size[:, 0].argsort()[:favoured_count].tolist()))
    audiences = [(Request(candidates=favoured), 0.2, 3.0), (Request(exclude=favoured), 0.8, 0.5)]
    stratum, row_keys = Stratum(group_index=spec.group_index), []
    multipliers = np.ones(world.catalog.ad_count)
    for request, share, multiplier in audiences if favoured else [(Request(), 1.0, 1.0)]:
        feasible = get_action_space(world.catalog).restrict(request)
        pages = feasible.sample_uniform_pages(round(share * _SAMPLED_PAGE_COUNT), rng)
        row_keys.append(encode_page_cells(pages, stratum.key)[1])
        multipliers[Cells(row_keys[-1]).ad] = multiplier
    keys, row_counts = np.unique(np.concatenate(row_keys), return_counts=True)
    cells, impressions = Cells(keys), row_counts * spec.decision_count // _SAMPLED_PAGE_COUNT
    ctrs = world.compute_cell_ctrs(cells.ad, cells.page_class, cells.size, cells.position)
    ctrs = ctrs * multipliers[cells.ad]
    clicks = rng.binomial(impressions, ctrs.clip(max=1))
    return Counts(cells, impressions, clicks, {stratum: spec.decision_count})


if __name__ == "__main__":
    typer.run(main)
