"""Find the best ads of many score vectors at once, under pinned ads and a limit per group.

The limit makes the allowed sets a matroid, so the greedy choice is optimal for any weights.
"""

import numpy as np

from policy_core.actions.columns import Columns, locate_columns, take_columns
from policy_core.actions.packed_scores import pack_scores, unpack_indices
from policy_core.actions.request_batch import RequestBatch
from policy_core.domain.catalog import NO_AD, NO_GROUP, Catalog
from policy_core.numeric.arrays import Bools, Floats, Ints

_MAX_SORTED_VECTORS = 256
"""Up to this many vectors, one sort is faster than a pass for each rank."""


def get_limited_groups(catalog: Catalog) -> Ints | None:  # [ads]
    """Return the ads' groups, or None if `max_per_group` cannot affect any page."""
    return (
        catalog.groups if (catalog.max_per_group or catalog.max_size) < catalog.max_size else None
    )


def check_group_limit(catalog: Catalog, page_ads: Ints) -> Bools:  # [pages]
    """Return which rows of `page_ads` satisfy `max_per_group`, which must apply."""
    assert catalog.groups is not None
    assert catalog.max_per_group is not None
    groups = np.where(page_ads == NO_AD, NO_GROUP, catalog.groups[page_ads])
    counts = (groups[:, None] == groups[:, :, None]).sum(axis=2) * (groups != NO_GROUP)
    return np.asarray(counts.max(axis=1) <= catalog.max_per_group)


def rank_columns(
    columns: Columns, batch: RequestBatch, catalog: Catalog
) -> Floats:  # [ranks, sizes or 1, requests, samples]
    """Return the packed scores of the pinned ads, and then of the best others in descending order.

    An entry is -inf if no ad is left, and is unspecified at ranks beyond its size.
    `columns.scores` is overwritten, and must be contiguous and have every request and sample.
    """
    packed = pack_scores(columns.scores, axis=1)
    size_count, width, request_count, sample_count = packed.shape
    ads = batch.ads.repeat(request_count // len(batch.ads), axis=0)
    if batch.shortlists:
        _remove_excluded_ads(packed, columns.ads, batch, catalog)
    elif ads.min() == NO_AD:
        packed[:, ads.T == NO_AD] = -np.inf
    shape = catalog.max_size, size_count, request_count, sample_count
    top = np.full(shape, -np.inf, packed.dtype)
    groups = get_limited_groups(catalog)
    if groups is None and batch.pinned is None and top[0].size <= _MAX_SORTED_VECTORS:
        packed.sort(axis=1)
        top[:width] = packed[:, : -len(top) - 1 : -1].swapaxes(0, 1)
        return top

    limiter = None if groups is None else _GroupLimiter(groups[columns.ads], shape, catalog)
    for rank in range(min(catalog.max_size, width)):
        sizes = slice(min(rank, size_count - 1), None)  # the sizes that have this rank
        remaining = packed[sizes]
        best = np.maximum.reduce(remaining, axis=1, out=top[rank, sizes])
        if batch.pinned is not None and rank < batch.pinned.shape[1]:
            rows, pinned = ((ads == batch.pinned[:, rank, None]) & (ads != NO_AD)).nonzero()
            best[:, rows] = remaining[:, pinned, rows]
        if rank + 1 < catalog.max_size:
            indices = unpack_indices(best, width)
            remaining.reshape(-1)[locate_columns(remaining.shape, indices)] = -np.inf
            if limiter:
                limiter.remove_full_groups(remaining, indices, rank, sizes)
    return top


def _remove_excluded_ads(packed: Floats, ads: Ints, batch: RequestBatch, catalog: Catalog) -> None:
    """The last `batch.shortlist_width` columns are a shortlist's, and any others are pinned ads."""
    start, rows = packed.shape[1] - batch.shortlist_width, np.arange(batch.request_count)[:, None]
    is_removed = np.zeros((len(rows), catalog.ad_count + 1), dtype=bool)
    for removed_ads in (batch.excluded_ads, batch.pinned):
        if removed_ads is not None:
            is_removed[rows, removed_ads] = True
    mask = is_removed.take(ads + rows * is_removed.shape[1])
    mask[:, :start] = ads[:, :start] == NO_AD
    np.putmask(packed, mask, -np.inf)


class _GroupLimiter:
    def __init__(self, groups: Ints, top_shape: tuple[int, ...], catalog: Catalog) -> None:
        self._limit = catalog.max_per_group or catalog.max_size
        self._groups = groups.astype(np.int32)  # as `Columns.ads`
        self._selected_groups = np.empty(top_shape, dtype=np.int32)

    def remove_full_groups(self, packed: Floats, columns: Ints, rank: int, sizes: slice) -> None:
        """Record the `columns` selected at `rank`, and remove the groups that they fill."""
        column_groups = self._groups[sizes] if len(self._groups) > 1 else self._groups
        groups = self._selected_groups[rank, sizes] = take_columns(column_groups, columns)
        if rank + 1 >= self._limit:
            counts = (self._selected_groups[: rank + 1, sizes] == groups).sum(axis=0)
            full_groups = np.where((counts >= self._limit) & (groups != NO_GROUP), groups, -2)
            np.putmask(packed, column_groups == full_groups[:, None], -np.inf)
