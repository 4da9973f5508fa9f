"""Each sample's best ads for each size, so that a request need not scan a large catalog."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from policy_core.actions.columns import Columns
from policy_core.actions.packed_scores import pack_scores, unpack_indices
from policy_core.actions.ranking import get_limited_groups
from policy_core.actions.scoring import ScoreFactors, ScoreTable
from policy_core.domain.catalog import NO_GROUP, Catalog
from policy_core.numeric.arrays import Ints

SHORTLIST_LENGTH = 128


class Shortlist(NamedTuple):
    """Excluding an ad promotes the others by at most one rank, also under `max_per_group`."""

    columns: Columns  # [sizes, SHORTLIST_LENGTH, 1, K], in descending order
    min_exclusions: dict[int, int]
    """By listed ad: no sample selects it unless at least so many ads are excluded."""
    widths: list[int]
    """By number of exclusions: how many columns hold every ad that a sample can select."""

    def find_width(self, excluded_ads: Sequence[int]) -> int | None:
        """Return the number of columns to score, or None if the list is too short."""
        count = len(excluded_ads)
        if count >= len(self.widths):
            return None
        # Excluding an ad that could not have been selected changes nothing.
        bounds = sorted(map(self.min_exclusions.get, excluded_ads, repeat(count)))
        while (selectable_count := bisect_left(bounds, count)) < count:
            count = selectable_count
        return self.widths[count]


def build_shortlist(table: ScoreTable, factors: ScoreFactors, catalog: Catalog) -> Shortlist:
    """`factors` is for one request, with a column for each active ad."""
    ads, (sample_count, size_count, _) = catalog.active_ads, table.scores.shape
    multipliers = np.ones((len(ads), 1), dtype=table.scores.dtype)
    if factors.multipliers is not None:
        multipliers = factors.multipliers[:, 0]
    multipliers = np.broadcast_to(multipliers.T, (sample_count, len(ads)))
    top = np.empty((sample_count, size_count, SHORTLIST_LENGTH))
    for sample, scores in enumerate(table.scores):  # one at a time, to limit temporary memory
        products = (scores.take(ads, axis=1) * multipliers[sample]).astype(float, order="C")
        top[sample] = np.partition(pack_scores(products, 1), -top.shape[2])[:, -top.shape[2] :]
    indices = unpack_indices(np.sort(top)[..., ::-1], len(ads))  # [K, sizes, ranks]

    top_ads, samples = ads[indices], np.arange(sample_count)[:, None, None]
    sizes, first_scores, squares = np.arange(size_count)[:, None], None, None
    if table.relative_bounds is not None:
        first_scores = table.scores[0, sizes, top_ads] * multipliers[0, indices]
        squares = table.relative_bounds[np.arange(catalog.max_size)[:, None], top_ads] ** 2
        if factors.squared_bounds is not None:
            squares += factors.squared_bounds[indices, 0]
        squares *= first_scores**2
    top_scores = table.scores[samples, sizes, top_ads] * multipliers[samples, indices]
    columns = Columns(top_ads, top_scores.astype(table.scores.dtype), first_scores, squares)
    columns = columns.map_arrays(lambda array: array.transpose(1, 2, 0)[:, :, None].copy())
    return Shortlist(columns, *_bound_exclusions(top_ads.reshape(-1, SHORTLIST_LENGTH), catalog))


def _bound_exclusions(top_ads: Ints, catalog: Catalog) -> tuple[dict[int, int], list[int]]:
    is_allowed = np.ones(top_ads.shape, dtype=bool)
    if (ad_groups := get_limited_groups(catalog)) is not None and catalog.max_per_group:
        groups = ad_groups[top_ads]
        is_allowed = (_count_earlier_equals(groups) < catalog.max_per_group) | (groups == NO_GROUP)
    excess: Ints = is_allowed.cumsum(axis=1) - catalog.max_size  # allowed ads beyond a page
    min_exclusions = np.full(catalog.ad_count, SHORTLIST_LENGTH)
    np.minimum.at(min_exclusions, top_ads.ravel(), (excess - is_allowed + 1).ravel())
    listed_ads, min_excess = np.flatnonzero(min_exclusions < SHORTLIST_LENGTH), excess.min(axis=0)
    widths = min_excess.searchsorted(np.arange(min_excess[-1] + 1)) + 1
    bounds = zip(listed_ads.tolist(), min_exclusions[listed_ads].tolist(), strict=True)
    return dict(bounds), widths.tolist()


def _count_earlier_equals(rows: Ints) -> Ints:  # [rows, columns]
    order, indices = rows.argsort(axis=1, kind="stable"), np.arange(rows.shape[1])
    is_first = np.diff(np.take_along_axis(rows, order, axis=1), prepend=rows.min() - 1) != 0
    counts = np.empty_like(rows)
    np.put_along_axis(counts, order, indices - np.maximum.accumulate(is_first * indices, axis=1), 1)
    return counts
