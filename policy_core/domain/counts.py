"""Exact counts, as a sparse table with one row per cell."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from policy_core.domain.cells import Cells, Stratum
from policy_core.numeric.arrays import Floats, Ints, find_key_indices

DELAY_EDGES: Floats = 2.0 ** np.arange(-4, 24)
"""Upper edges of the click-delay buckets, in the caller's time unit. The last is unbounded."""


def _build_delay_histogram() -> Ints:
    return np.zeros(len(DELAY_EDGES), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Counts:
    """A slot's observations. Keys ascend; a row may be all zeros; rows are added and removed.

    An impression is counted when it is served and a click when it is reported. A count can
    decrease, because feedback on which ads were shown moves it to another cell.
    """

    cells: Cells
    impressions: Ints  # [cells]
    clicks: Ints  # [cells]
    decisions: Mapping[Stratum, int] = field(default_factory=dict)
    delays: Ints = field(default_factory=_build_delay_histogram)  # [buckets], clicks by delay

    @property
    def round_count(self) -> int:
        return sum(self.decisions.values())

    @property
    def empty_page_count(self) -> int:
        return self.round_count - int(self.impressions[self.cells.position == 0].sum())


_EMPTY_COLUMN = np.zeros(0, dtype=np.int64)
EMPTY_COUNTS = Counts(Cells(_EMPTY_COLUMN), _EMPTY_COLUMN, _EMPTY_COLUMN)


class CountAccumulator:
    """Mutable counts over a fixed table of cells, for the simulator and replay."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self._impressions = np.zeros(len(cells), dtype=np.int64)
        self._clicks = np.zeros(len(cells), dtype=np.int64)
        self._decisions: Counter[Stratum] = Counter()
        self._delays = _build_delay_histogram()

    def find_cell_indices(self, keys: Ints) -> Ints:
        """Return each key's row. An unknown key gets an index that the `add_` methods reject."""
        return find_key_indices(keys, self.cells.keys)

    def add_decisions(self, stratum: Stratum, decision_count: int) -> None:
        self._decisions[stratum] += decision_count

    def add_impressions(self, cell_indices: Ints, impressions: Ints) -> None:
        np.add.at(self._impressions, cell_indices, impressions)

    def add_clicks(
        self, cell_indices: Ints, clicks: Ints, delay_buckets: Ints | None = None
    ) -> None:
        """Add `clicks` to their cells and delay buckets. The default is zero delay."""
        np.add.at(self._clicks, cell_indices, clicks)
        if delay_buckets is None:
            self._delays[0] += clicks.sum()
        else:
            np.add.at(self._delays, delay_buckets, clicks)

    def get_counts(self) -> Counts:
        """Return a snapshot that later additions do not modify."""
        return Counts(
            self.cells,
            self._impressions.copy(),
            self._clicks.copy(),
            dict(self._decisions),
            self._delays.copy(),
        )
