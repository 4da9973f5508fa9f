"""Count and sample ordered selections of ads with at most `max_per_group` from each group.

The count is a coefficient of the product of the groups' generating functions. It depends only on
how many groups there are of each shape, so requests with different candidates share results.
"""

from collections import Counter
from functools import lru_cache
from math import comb, factorial
from random import Random

import numpy as np

from policy_core.domain.catalog import MAX_SIZE, NO_GROUP
from policy_core.numeric.arrays import Floats, Ints

type _Shape = tuple[int, int]
"""A group's number of remaining ads, and how many more of them a page may hold."""
type _ShapeCounts = frozenset[tuple[_Shape, int]]

_UNGROUPED: _Shape = (1, 1)


class LimitedSelections:
    """The ways to extend the `pinned` ads with others of the eligible `ads`."""

    def __init__(
        self, ads: Ints, groups: Ints, max_per_group: int, pinned: tuple[int, ...]
    ) -> None:
        self._ads, self._groups, self._pinned = ads, groups, pinned
        group_sizes = np.bincount(groups[ads] - NO_GROUP, minlength=1)
        self._group_sizes, self._max_per_group = group_sizes[1:], max_per_group
        size_counts = enumerate(np.bincount(self._group_sizes).tolist())
        shape_counts = {
            (size, max_per_group): count for size, count in size_counts if count and size
        }
        shape_counts[_UNGROUPED] = shape_counts.get(_UNGROUPED, 0) + int(group_sizes[0])
        self._shape_counts: _ShapeCounts = frozenset(shape_counts.items())
        self.max_size = sum(min(shape) * count for shape, count in shape_counts.items())
        """The largest page that the limit allows, or 0 if `pinned` exceeds the limit."""
        for index, ad in enumerate(pinned):
            shape = self._get_shape(ad, pinned[:index])
            if not shape[1]:
                self.max_size = 0
                break
            self._shape_counts = _select_ad(self._shape_counts, shape)

    def count_pages(self, size: int) -> float:
        return _count_selections(self._shape_counts)[size - len(self._pinned)]

    def count_pages_with_ad(self, ad: int, size: int) -> float:
        """Return the number of pages that have the unpinned `ad` at a given free position."""
        shape_counts = _select_ad(self._shape_counts, self._get_shape(ad, self._pinned))
        return _count_selections(shape_counts)[size - len(self._pinned) - 1]

    def sample_page(self, size: int, rng: Random) -> tuple[int, ...]:
        """Sample uniformly, by weighting each next ad by its number of completions."""
        page, shape_counts, groups = self._pinned, self._shape_counts, self._groups[self._ads]
        group_sizes = np.append(self._group_sizes, 1)[groups]  # NO_GROUP indexes the last element
        quotas = np.where(groups == NO_GROUP, 1, self._max_per_group)
        for position in range(size):
            if position >= len(self._pinned):
                weights = {
                    shape: count * shape[0] * completion_counts[size - position - 1]
                    for shape, count in sorted(shape_counts)
                    if count and min(shape)
                    for completion_counts in [_count_selections(_select_ad(shape_counts, shape))]
                }
                [shape] = rng.choices(list(weights), list(weights.values()))
                ads = self._ads[(group_sizes == shape[0]) & (quotas == shape[1])]
                page += (int(ads[rng.randrange(len(ads))]),)
                shape_counts = _select_ad(shape_counts, shape)
            is_selected = self._ads == page[position]
            in_group = (groups == self._groups[page[position]]) & (groups != NO_GROUP)
            group_sizes, quotas = group_sizes - in_group, (quotas - in_group) * ~is_selected
        return page

    def _get_shape(self, ad: int, selected_ads: tuple[int, ...]) -> _Shape:
        group = self._groups.item(ad)
        if group == NO_GROUP:
            return _UNGROUPED
        count = [self._groups.item(other) for other in selected_ads].count(group)
        return self._group_sizes.item(group) - count, self._max_per_group - count


@lru_cache(maxsize=4096)
def _select_ad(shape_counts: _ShapeCounts, shape: _Shape) -> _ShapeCounts:
    """Return the shapes that remain after one ad of a group of `shape` is selected."""
    counts = Counter(dict(shape_counts))
    counts[shape] -= 1
    counts[shape[0] - 1, shape[1] - 1] += 1
    return frozenset(item for item in counts.items() if item[1] and min(item[0]))


@lru_cache(maxsize=4096)
def _count_selections(shape_counts: _ShapeCounts) -> list[float]:  # [lengths from 0]
    product = _compute_generating_function(_UNGROUPED, 0)
    for shape, count in shape_counts:
        product = _multiply_polynomials(product, _compute_generating_function(shape, count))
    return [count * factorial(length) for length, count in enumerate(product.tolist())]


@lru_cache(maxsize=4096)
def _compute_generating_function(shape: _Shape, group_count: int) -> Floats:
    """Coefficient i is the number of sets of i ads from `group_count` groups of `shape`."""
    if group_count <= 1:
        ad_count, quota = shape[0], shape[1] * group_count
        return np.array(
            [comb(ad_count, i) * (i <= quota) for i in range(MAX_SIZE + 1)], dtype=float
        )
    half = group_count // 2
    return _multiply_polynomials(
        _compute_generating_function(shape, half),
        _compute_generating_function(shape, group_count - half),
    )


def _multiply_polynomials(first: Floats, second: Floats) -> Floats:
    return np.convolve(first, second)[: MAX_SIZE + 1]
