"""Error rates of the lift over the baseline, with repeat users, a ramp and a daily cycle.

python -m benchmarks.baseline_lift [--seeds N]
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import typer

from benchmarks.regret_tables import Seeds, print_header, print_row
from policy_core.analysis.baseline_lift import BaselineLift, estimate_baseline_lift
from service.storage.sql.daily_sums import UNIT_BUCKET_COUNT

SHARES = (0.05, 0.2, 0.5)
_FIRST_LOOKS = (0, 10, 25)
_LOOK_COUNT, _LOOKS_PER_DAY = 100, 8
_UNIT_COUNT, _REQUESTS_PER_LOOK = 20_000, 10_000


class ExperimentOutcome(NamedTuple):
    is_always_covered: bool
    verdict_click_count: float
    """At the first verdict; infinite without one."""


def simulate_looks(true_lift: float, seed: int) -> Iterator[tuple[BaselineLift, float]]:
    """Yield the estimate and the click count at each look. Users' activity and CTR vary."""
    rng = np.random.default_rng(seed)
    activity, ctrs = rng.lognormal(0, 1, _UNIT_COUNT), 0.03 * rng.gamma(2, 0.5, _UNIT_COUNT)
    activity *= _REQUESTS_PER_LOOK / activity.sum()
    hashes, buckets = rng.random(_UNIT_COUNT), rng.integers(UNIT_BUCKET_COUNT, size=_UNIT_COUNT)
    rows = np.zeros((len(SHARES), 2 * UNIT_BUCKET_COUNT, 6))
    rows[..., 0] = np.array(SHARES)[:, None]
    rows[..., 1], rows[..., 2] = np.divmod(np.arange(2 * UNIT_BUCKET_COUNT), UNIT_BUCKET_COUNT)
    for look in range(_LOOK_COUNT):
        stage = int(np.searchsorted(_FIRST_LOOKS, look, side="right")) - 1
        if look in _FIRST_LOOKS:
            is_treated = hashes < SHARES[stage]
            bins = is_treated * UNIT_BUCKET_COUNT + buckets
            request_rates = np.bincount(bins, activity, rows.shape[1])
            click_rates = np.bincount(
                bins, activity * ctrs * (1 + true_lift * is_treated), rows.shape[1]
            )
        cycle = (1 + 0.5 * np.sin(2 * np.pi * look / _LOOKS_PER_DAY)) * (1 + 0.3 * stage)
        clicks = rng.poisson(click_rates * cycle)
        requests = clicks + rng.poisson((request_rates - click_rates * cycle).clip(min=0))
        revenue = rng.gamma(4 * clicks, 0.25)  # a click's value has mean 1 and deviation 0.5
        rows[stage, :, 3:] += np.column_stack([requests, clicks, revenue])
        yield estimate_baseline_lift(rows.reshape(-1, 6)), float(rows[..., 4].sum())


def run_experiment(true_lift: float, seed: int) -> ExperimentOutcome:
    looks = list(simulate_looks(true_lift, seed))
    intervals = [lift.revenue for lift, _ in looks if lift.revenue]
    return ExperimentOutcome(
        all(low <= true_lift <= high for _, low, high in intervals),
        min((clicks for lift, clicks in looks if lift.verdict != "too_early"), default=np.inf),
    )


def main(seeds: Seeds = 300) -> None:
    print_header("True lift", "Covered at every look", "Verdict", "Median clicks to a verdict")
    for true_lift in (0, 0.1, 0.2, -0.2, 0.5):
        is_covered, clicks = np.array([run_experiment(true_lift, seed) for seed in range(seeds)]).T
        shares = (f"{share:.1%}" for share in (is_covered.mean(), np.isfinite(clicks).mean()))
        print_row(f"{true_lift:+.0%}", *shares, f"{np.median(clicks):,.0f}")


if __name__ == "__main__":
    typer.run(main)
