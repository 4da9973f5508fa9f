"""The CPU time and memory of one `sortucb-plus` plan, and of one summary of a slot.

python -m benchmarks.plan_cost
"""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.regret_tables import print_header, print_row
from policy_core.actions import get_action_space
from policy_core.analysis.summary import summarize_counts
from policy_core.domain.catalog import MAX_SIZE, Catalog, Page
from policy_core.domain.cells import Stratum
from policy_core.domain.counts import Counts
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import encode_state
from policy_core.policies import POLICIES

DAY_S = 86_400.0


def main() -> None:
    print_header("Slot", "Cells", "Plan", "First plan", "Peak memory", "Saved state", "Summary")
    for ad_count, max_size in [(20, 4), (100, 6), (1_000, 10), (10_000, 10)]:
        _measure_catalog(
            f"{ad_count:,} ads, {max_size} sizes", Catalog.from_ad_count(ad_count, max_size)
        )
    for class_count in (10, 50, 100):
        _measure_catalog(
            f"2,000 layouts, {class_count} classes", _build_layout_catalog(class_count)
        )


def _build_layout_catalog(class_count: int) -> Catalog:
    """Return 2,000 layouts that each have 1 to 12 of 2,000 ads."""
    rng = np.random.default_rng(0)
    layouts = tuple(
        Page(tuple(rng.choice(2_000, size, replace=False).tolist()), 1 + index % class_count)
        for index, size in enumerate(rng.integers(1, MAX_SIZE + 1, 2_000))
    )
    return replace(Catalog.from_ad_count(2_000, MAX_SIZE), layouts=layouts)


def _measure_catalog(title: str, catalog: Catalog) -> None:
    """Measure the worst case: every cell has impressions, and discounting has begun."""
    catalog, rng = replace(catalog, half_life=30 * DAY_S), np.random.default_rng(0)
    counts, build_plan, state = _sample_counts(catalog, rng), POLICIES["sortucb-plus"].plan, None
    for now in (0, DAY_S):
        _, state = build_plan(PolicyInput(catalog, counts, now), state, rng)
    policy_input = PolicyInput(catalog, counts, DAY_S + 1)
    build_next_plan = partial(build_plan, policy_input, state, rng)
    tracemalloc.start()
    build_next_plan()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print_row(
        title,
        f"{len(counts.cells):,}",
        _format_cpu_time(build_next_plan),
        _format_cpu_time(partial(build_plan, policy_input, None, rng)),
        f"{peak_bytes / 1e6:,.1f} MB",
        f"{len(encode_state({'state': state})) / 1e3:,.0f} kB",
        _format_cpu_time(partial(summarize_counts, catalog, counts)),
    )


def _sample_counts(catalog: Catalog, rng: Generator) -> Counts:
    cells = get_action_space(catalog).enumerate_cells({Stratum()})
    ctrs = 0.02 * rng.lognormal(0, 0.5, catalog.ad_count)[cells.ad] / cells.size**0.7
    impressions = rng.integers(1, 100, len(cells))
    decisions = {Stratum(): int((impressions / cells.size).sum())}
    return Counts(cells, impressions, rng.binomial(impressions, ctrs), decisions)


def _format_cpu_time(function: Callable[[], object]) -> str:
    """Format the median of three calls."""
    timestamps = [time.process_time()]
    for _ in range(3):
        function()
        timestamps.append(time.process_time())
    return f"{1000 * np.median(np.diff(timestamps)):,.1f} ms"


if __name__ == "__main__":
    main()
