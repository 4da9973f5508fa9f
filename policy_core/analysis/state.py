"""The state that analysis keeps between reports.

These structs are stored inside the service's versioned report state, so a change to them needs a
new version and a migration there.
"""

from dataclasses import replace
from typing import Self

import numpy as np
from msgspec.structs import replace as replace_struct

from policy_core.domain.ad_numbering import PLACEHOLDER_INDEX, AdIndexMap
from policy_core.domain.catalog import Catalog, Page
from policy_core.numeric.arrays import Floats, Ints, reindex_by_key
from policy_core.planning.state import StateStruct


class CountsBaseline(StateStruct, frozen=True):
    """Cumulative counts at one instant, to be subtracted from later counts."""

    keys: Ints  # [cells]
    counts: Ints  # [2, cells]: impressions, clicks
    decisions: list[tuple[int, int]]
    """(stratum key, decision count) pairs."""

    def reindex_counts(self, keys: Ints) -> Floats:  # [2, len(keys)]
        """Return the impressions and clicks of the cells `keys`, with zeros for unknown cells."""
        return reindex_by_key(self.counts, self.keys, keys)


class CatalogSnapshot(StateStruct, frozen=True):
    """The catalog fields that determine the optimal page, in a form that supports `==`."""

    active: bytes  # [ads], bool
    values: bytes  # [ads], little-endian float64
    max_size: int
    min_size: int
    cost_per_ad: float
    layouts: tuple[tuple[tuple[int, ...], int], ...] | None
    """(ads, page class) pairs."""

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> Self:
        return cls(
            catalog.active.tobytes(),
            catalog.values.astype("<f8").tobytes(),
            catalog.max_size,
            catalog.min_size,
            catalog.cost_per_ad,
            catalog.layouts,
        )

    def restore_catalog(self, current_catalog: Catalog) -> Catalog:
        """Rebuild the catalog, with the ads that `current_catalog` added since as inactive ads."""
        active, values = np.frombuffer(self.active, bool), np.frombuffer(self.values, "<f8")
        added_values = current_catalog.values[len(values) :]
        return replace(
            current_catalog,
            active=np.append(active, np.zeros(len(added_values), dtype=bool)),
            values=np.append(values, added_values),
            max_size=self.max_size,
            min_size=self.min_size,
            cost_per_ad=self.cost_per_ad,
            layouts=None if self.layouts is None else tuple(map(Page._make, self.layouts)),
        )

    def convert_indices(self, index_map: AdIndexMap, ad_count: int) -> Self:
        """Retired ads become the inactive placeholder."""
        indices = index_map.get_indices(np.arange(len(self.active)))
        active, values = np.zeros(ad_count, dtype=bool), np.ones(ad_count, dtype="<f8")
        active[indices] = np.frombuffer(self.active, bool) & (indices != PLACEHOLDER_INDEX)
        values[indices] = np.frombuffer(self.values, "<f8")
        layouts = self.layouts and tuple(
            (tuple(indices[list(ads)].tolist()), page_class) for ads, page_class in self.layouts
        )
        return replace_struct(
            self, active=active.tobytes(), values=values.tobytes(), layouts=layouts
        )


class StratumRegret(StateStruct, frozen=True):
    """The regret of the decisions with features in (after_index, through_index]."""

    after_index: int
    through_index: int
    click_count: int
    """The slot's, when `regret` was estimated."""
    regret: float


class RegretState(StateStruct, frozen=True):
    """Estimated regret, as the sum of three components."""

    catalog: CatalogSnapshot
    baseline: CountsBaseline | None
    """The unrestricted counts at the last catalog change; None if there was no change."""
    current_regret: float
    """Of unrestricted decisions since `baseline`. Re-estimated under every fit."""
    finalized_regret: float
    """Of earlier decisions, as estimated when their catalog was replaced.

    Freezing it ensures that a new ad adds no regret for the time before it existed.
    """
    finalized_index: int
    """The index of the last decision with features that `finalized_regret` covers."""
    strata: list[StratumRegret]
    """Of the later decisions with features."""

    @property
    def total_regret(self) -> float:
        """Can decrease between reports, because it is re-estimated."""
        sampled_regrets = (stratum.regret for stratum in self.strata)
        return float(sum((self.current_regret, self.finalized_regret, *sampled_regrets)))

    def convert_indices(self, index_map: AdIndexMap, ad_count: int) -> Self:
        """Return the state after a retirement of ads has changed the ad indices."""
        catalog, baseline = self.catalog.convert_indices(index_map, ad_count), self.baseline
        if baseline:
            keys, counts = index_map.sum_by_cell(baseline.keys, baseline.counts)
            baseline = CountsBaseline(keys, counts, baseline.decisions)
        return replace_struct(self, catalog=catalog, baseline=baseline)
