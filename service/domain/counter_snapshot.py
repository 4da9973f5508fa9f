"""Decodes a slot's stored counters into the `Counts` that policies read."""

from typing import NamedTuple

import numpy as np

from policy_core.domain.cells import Cells, Stratum
from policy_core.domain.counts import Counts
from policy_core.numeric.arrays import Ints
from service.domain.counters import (
    CLICKS,
    DECISIONS,
    DELAY_KEYS,
    IMPRESSIONS,
    KIND_MASK,
    TOTALS,
)


class CounterSnapshot(NamedTuple):
    """A slot's counters at one point in time."""

    counts: Counts
    totals: dict[int, int]  # by `Total` key


def decode_counters(sorted_keys: Ints, values: Ints, previous_cells: Cells) -> CounterSnapshot:
    """Split counters by kind. Reuse `previous_cells` and its caches if the keys are unchanged."""
    kinds = sorted_keys & KIND_MASK  # [counters]
    is_impression, is_click, is_aggregate = kinds == IMPRESSIONS, kinds == CLICKS, kinds > CLICKS
    cell_keys = sorted_keys[is_impression]  # [cells]
    cells = previous_cells if np.array_equal(previous_cells.keys, cell_keys) else Cells(cell_keys)
    clicks = np.zeros(len(cells), dtype=np.int64)
    clicks[cell_keys.searchsorted(sorted_keys[is_click] - CLICKS)] = values[is_click]
    aggregates = dict(
        zip(sorted_keys[is_aggregate].tolist(), values[is_aggregate].tolist(), strict=True)
    )
    decisions = {
        Stratum.from_key(key): count
        for key, count in aggregates.items()
        if key & KIND_MASK == DECISIONS
    }
    delays = np.array([aggregates.get(key, 0) for key in DELAY_KEYS], dtype=np.int64)
    totals = {key: value for key, value in aggregates.items() if key & KIND_MASK == TOTALS}
    return CounterSnapshot(Counts(cells, values[is_impression], clicks, decisions, delays), totals)
