"""The mapping between permanent ad numbers, which are stored, and dense ad indices.

The two are equal until a slot retires ads. From then on, index 0 is an inactive placeholder that
holds the sum of the retired ads' counts, so that totals by stratum and position do not change.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
lazy from scipy import sparse

from policy_core.domain.cells import AD_INDEX_BITS, Cells, decode_cell_key, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Floats, Ints, find_key_indices

AD_FIELD_COUNT = 1 << AD_INDEX_BITS
"""The ad field of a stored cell key is the ad's number modulo this."""
PLACEHOLDER_NUMBER = -1
PLACEHOLDER_INDEX = 0
PLACEHOLDER_FIELD = PLACEHOLDER_NUMBER % AD_FIELD_COUNT


def replace_ad_fields(keys: Ints, new_fields: Ints | int) -> Ints:
    """Return cell keys or counter keys with `new_fields` in their ad field."""
    return keys ^ encode_cell_key(decode_cell_key(keys)[0] ^ new_fields, 0, 0, 0, 0)


@dataclass(frozen=True, eq=False)
class AdIndexMap:
    """Maps ad fields or earlier indices to current indices. Others map to the placeholder."""

    sources: Ints  # [mapped ads], ascending
    indices: Ints  # [mapped ads]

    def get_indices(self, sources: Ints) -> Ints:
        rows = find_key_indices(sources, self.sources)
        return np.asarray(np.append(self.indices, PLACEHOLDER_INDEX)[rows])

    def convert_keys(self, keys: Ints) -> Ints:
        return replace_ad_fields(keys, self.get_indices(decode_cell_key(keys)[0]))

    def sum_by_cell[ArrayT: (Ints, Floats)](
        self, keys: Ints, values: ArrayT
    ) -> tuple[Ints, ArrayT]:
        """Return the converted keys, ascending, and `values` [..., cells] summed by those."""
        cells, rows = self.convert_cells(Cells(keys))
        return cells.keys, _sum_rows(values, rows, len(cells))

    def convert_cells(self, cells: Cells) -> tuple[Cells, Ints]:
        """Return the distinct converted cells, and the row among those of each of `cells`."""
        keys, rows = np.unique(self.convert_keys(cells.keys), return_inverse=True)
        return Cells(keys), rows


@dataclass(frozen=True, eq=False)
class AdNumbering:
    numbers: Ints  # [ads], ascending

    @cached_property
    def is_identity(self) -> bool:
        return not len(self.numbers) or bool(self.numbers[0] != PLACEHOLDER_NUMBER)

    @property
    def stored_numbers(self) -> Ints | None:
        """The value to store beside state that contains ad indices, for `find_change`."""
        return None if self.is_identity else self.numbers

    def get_numbers(self, indices: tuple[int, ...]) -> tuple[int, ...]:
        return indices if self.is_identity else tuple(map(self._number_list.__getitem__, indices))

    def get_indices(self, numbers: tuple[int, ...]) -> tuple[int, ...]:
        if self.is_identity:
            return numbers
        return tuple(self._number_map.get_indices(np.array(numbers, dtype=np.int64)).tolist())

    def convert_request_to_numbers(self, request: Request) -> Request:
        return request if self.is_identity else _convert_request(request, self.get_numbers)

    def convert_request_to_indices(self, request: Request) -> Request:
        return request if self.is_identity else _convert_request(request, self.get_indices)

    def convert_counts(self, counts: Counts) -> Counts:
        """Return stored `counts` with ad indices in their keys."""
        if self.is_identity or not len(counts.cells):
            return counts
        cells, rows = self._convert_cells(counts.cells)
        impressions, clicks = _sum_rows(
            np.stack([counts.impressions, counts.clicks]), rows, len(cells)
        )
        return replace(counts, cells=cells, impressions=impressions, clicks=clicks)

    def convert_observations(self, observations: Observations) -> Observations:
        """Return stored `observations` with ad indices. Retired ads leave the ad lists."""
        if self.is_identity:
            return observations
        lists = observations.listed_ads
        indices = self._field_map.get_indices(lists.indices.astype(np.int64)).astype(np.int32)
        signs = lists.data * (indices != PLACEHOLDER_INDEX)
        listed_ads = sparse.csr_array((signs, indices, lists.indptr.copy()), shape=lists.shape)
        listed_ads.eliminate_zeros()
        listed_ads.sort_indices()
        cell_keys = self._field_map.convert_keys(observations.cell_keys)
        return replace(observations, cell_keys=cell_keys, listed_ads=listed_ads)

    def find_change(self, stored_numbers: Ints | None) -> AdIndexMap | None:
        """Map the indices of an earlier numbering to this one's. None if no index has changed."""
        if stored_numbers is None:
            return None if self.is_identity else self._number_map
        if np.array_equal(stored_numbers, self.numbers[: len(stored_numbers)]):
            return None
        indices = self._number_map.get_indices(stored_numbers)
        return AdIndexMap(np.arange(len(stored_numbers)), indices)

    @cached_property
    def _number_list(self) -> list[int]:
        return list(self.numbers.tolist())

    @cached_property
    def _number_map(self) -> AdIndexMap:
        return AdIndexMap(self.numbers, np.arange(len(self.numbers)))

    @cached_property
    def _convert_cells(self) -> Callable[[Cells], tuple[Cells, Ints]]:
        """Cached, since successive counter snapshots usually share their `Cells`."""
        return lru_cache(1)(self._field_map.convert_cells)

    @cached_property
    def _field_map(self) -> AdIndexMap:
        fields = self.numbers % AD_FIELD_COUNT
        return AdIndexMap(np.sort(fields), fields.argsort())


def _sum_rows[ArrayT: (Ints, Floats)](values: ArrayT, rows: Ints, row_count: int) -> ArrayT:
    """Sum the last axis of `values` into `rows`."""
    sums = np.zeros((*values.shape[:-1], row_count), dtype=values.dtype)
    for leading_index in np.ndindex(values.shape[:-1]):
        np.add.at(sums[leading_index], rows, values[leading_index])
    return sums


def _convert_request(
    request: Request, convert_ads: Callable[[tuple[int, ...]], tuple[int, ...]]
) -> Request:
    return request._replace(
        candidates=request.candidates and convert_ads(request.candidates),
        exclude=convert_ads(request.exclude),
        pinned=convert_ads(request.pinned),
    )
