"""Coverage of the summary's intervals, and the error of estimated regret, on logs with known CTRs.

python -m benchmarks.calibration [--seeds N]
"""

from typing import NamedTuple

import numpy as np
import typer
from numpy.random import Generator

from benchmarks.calibration_logs import LOG_SAMPLERS, POSITION_WEIGHTS, SIZE_MULTIPLIERS, KnownLog
from benchmarks.regret_tables import Seeds, print_header, print_row
from policy_core.analysis.regret import analyze_slot
from policy_core.analysis.sampled_regret import (
    STRATUM_SAMPLE_SIZE,
    SampledDecision,
    StratumSample,
    list_stale_strata,
)
from policy_core.domain.catalog import NO_AD, Page
from policy_core.numeric.intervals import Interval


class CalibrationOutcome(NamedTuple):
    is_covered: dict[str, bool]
    """By the name of the interval."""
    is_page_named: bool
    regret_error: float


def evaluate_log(name: str, seed: int) -> CalibrationOutcome:
    rng = np.random.default_rng(seed)
    log = LOG_SAMPLERS[name](rng)
    samples = _sample_strata(log, rng) if log.observations else []
    summary, state = analyze_slot(log.catalog, log.counts, None, samples, log.observations)
    cases: dict[str, tuple[Interval, float]] = {}
    if summary.best_page and summary.best_net_reward:
        cases["best page"] = summary.best_net_reward, log.compute_reward(summary.best_page)
    for row in summary.classes:
        cases[f"size {row.page_class}"] = row.net_reward, log.compute_reward(row.best_page)
        for index, interval in enumerate(row.position_multipliers[1:], 1):
            cases[f"position {index + 1} of {row.page_class}"] = interval, POSITION_WEIGHTS[index]
    size, ads, ctrs = summary.ad_ranking
    weight = SIZE_MULTIPLIERS[size - 1] * POSITION_WEIGHTS[:size].prod() ** (1 / size)
    for index, interval in enumerate(ctrs):
        cases[f"rank {index + 1}"] = interval, weight * log.ctrs[ads[index]]
    return CalibrationOutcome(
        {key: bool(low <= truth <= high) for key, ((_, low, high), truth) in cases.items()},
        summary.best_page is not None,
        abs(state.total_regret / log.regret - 1),
    )


def compute_lowest_coverage(outcomes: list[CalibrationOutcome], prefix: str) -> float:
    """Return the coverage of the worst interval whose name starts with `prefix`."""
    keys = {key for outcome in outcomes for key in outcome.is_covered if key.startswith(prefix)}
    coverages = (
        np.mean([row.is_covered[key] for row in outcomes if key in row.is_covered]) for key in keys
    )
    return float(min(coverages, default=np.nan))


def _sample_strata(log: KnownLog, rng: Generator) -> list[StratumSample]:
    served = [(request, ads) for request, pages in log.served for ads in pages]
    samples = []
    for start, end in list_stale_strata(None, len(served), 0):
        indices = start + rng.permutation(end - start)[:STRATUM_SAMPLE_SIZE]
        decisions = [
            SampledDecision(request, Page(tuple(ads[ads != NO_AD].tolist())))
            for request, ads in map(served.__getitem__, indices)
        ]
        samples.append(StratumSample(start, end, decisions))
    return samples


def main(seeds: Seeds = 200) -> None:
    prefixes = "best page", "size", "rank", "position"
    print_header("Ads", "Page named", *map(str.capitalize, prefixes), "Median error of regret")
    for name in LOG_SAMPLERS:
        outcomes = [evaluate_log(name, seed) for seed in range(seeds)]
        figures = [
            np.mean([outcome.is_page_named for outcome in outcomes]),
            *(compute_lowest_coverage(outcomes, prefix) for prefix in prefixes),
            np.median([outcome.regret_error for outcome in outcomes]),
        ]
        print_row(name, *(f"{figure:.1%}" for figure in figures))


if __name__ == "__main__":
    typer.run(main)
