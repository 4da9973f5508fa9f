"""CPU time per request of `sample_request_pages`, with propensities, by batch size.

    python -m benchmarks.page_selection

The plan is the first of `sortucb-plus`, whose samples differ the most. No two requests are equal.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from random import Random
from timeit import repeat

import numpy as np
import typer

from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.counts import EMPTY_COUNTS
from policy_core.domain.request import Request
from policy_core.planning.policy import PolicyInput
from policy_core.planning.sampling import sample_request_pages
from policy_core.policies import POLICIES

BATCH_SIZES = (1, 30)


def list_workloads(rng: Random) -> dict[str, tuple[Catalog, Callable[[], Request]]]:
    def sample_ads(ad_count: int, sample_size: int) -> tuple[int, ...]:
        return tuple(sorted(rng.sample(range(ad_count), sample_size)))

    def build_full_request() -> Request:
        bids, predictions = (tuple(rng.random() for _ in range(20)) for _ in range(2))
        context = (("device", rng.choice(["phone", "desktop"])),)
        return Request(0, 6, sample_ads(1000, 20), (), context, bids, predictions)

    catalog = Catalog.from_ad_count(1000, 6)
    layouts = tuple(Page(sample_ads(200, 4), 1 + index % 100) for index in range(2000))
    return {
        "50 of 1,000 candidates": (catalog, lambda: Request(candidates=sample_ads(1000, 50))),
        "20 candidates with context, bids and predictions": (catalog, build_full_request),
        "the same with max_per_group": (
            replace(catalog, groups=np.arange(1000) // 10, max_per_group=1),
            build_full_request,
        ),
        "10,000 ads, excluding 20": (
            Catalog.from_ad_count(10_000, 6),
            lambda: Request(exclude=sample_ads(10_000, 20)),
        ),
        "2,000 layouts, 50 of 200 candidates": (
            replace(Catalog.from_ad_count(200, 4), layouts=layouts),
            lambda: Request(candidates=sample_ads(200, 50)),
        ),
    }


def measure_microseconds(catalog: Catalog, batches: list[list[Request]], rng: Random) -> float:
    """Return the lowest time per request over `batches`."""
    policy_input = PolicyInput(catalog, EMPTY_COUNTS)
    plan, _ = POLICIES["sortucb-plus"].plan(policy_input, None, np.random.default_rng(0))
    batch_size, remaining = len(batches[0]), iter(batches)
    seconds = repeat(
        lambda: sample_request_pages(plan, next(remaining), 0.01, rng),
        timer=time.thread_time,
        repeat=len(batches),
        number=1,
    )
    return 1e6 * min(seconds) / batch_size


def main(repetitions: int = 50) -> None:
    rng = Random(0)
    for name, (catalog, build_request) in list_workloads(rng).items():
        for batch_size in BATCH_SIZES:
            batches = [[build_request() for _ in range(batch_size)] for _ in range(repetitions)]
            microseconds = measure_microseconds(catalog, batches, rng)
            print(f"{name}, batches of {batch_size}: {microseconds:,.0f} µs")


if __name__ == "__main__":
    typer.run(main)
