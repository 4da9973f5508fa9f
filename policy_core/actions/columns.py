"""The ads that compete for a ranked page, with their scores."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from policy_core.numeric.arrays import Floats, Ints


class Columns(NamedTuple):
    """Each array is [sizes, width, requests, samples]. Any axis but the width may have length 1."""

    ads: Ints
    scores: Floats
    first_scores: Floats | None
    """The scores in sample 0. This and the next are None if the table has no bounds."""
    squared_bounds: Floats | None

    def map_arrays(self, function: Callable[[Any], Any]) -> Columns:
        return Columns._make(None if array is None else function(array) for array in self)

    def take_entries(self, width: int, samples: Ints) -> Columns:
        """Return a copy of the first `width` columns, in `samples`."""
        return self.map_arrays(lambda array: array[:, :width].take(samples, axis=3))


def concatenate_columns(parts: Sequence[Columns], axis: int) -> Columns:
    """Concatenate on `axis`, and broadcast the other axes."""
    fields: list[Any] = []
    for arrays in zip(*parts, strict=True):
        if arrays[0] is not None and len({array.shape for array in arrays}) > 1:
            shape = np.max([array.shape for array in arrays], axis=0).tolist()
            shapes = [(*shape[:axis], array.shape[axis], *shape[axis + 1 :]) for array in arrays]
            fields.append(
                np.concatenate(list(map(np.broadcast_to, arrays, shapes, strict=True)), axis)
            )
        else:
            fields.append(None if arrays[0] is None else np.concatenate(arrays, axis))
    return Columns(*fields)


def take_columns[ArrayT: (Ints, Floats)](array: ArrayT, columns: Ints) -> ArrayT:
    """Index the width of a `Columns` array by `columns` [..., sizes, requests, samples]."""
    entries: ArrayT = array.take(locate_columns(array.shape, columns))
    return entries


def take_page_ads(ads: Ints, columns: Ints, sizes: Ints, samples: Ints) -> Ints:
    """Index `Columns.ads` by `columns` [requests, n, positions].

    `sizes` [requests, n] and `samples` [n] are each page's offsets on those axes.
    """
    size_count, width, request_count, sample_count = ads.shape
    stride = request_count * sample_count
    offsets = np.arange(request_count)[:, None] * sample_count
    if sample_count > 1:
        offsets = offsets + samples
    if size_count > 1:
        offsets = offsets + sizes * (width * stride)
    return np.asarray(ads.take(columns * stride + offsets[..., None]))


def locate_columns(shape: tuple[int, ...], columns: Ints) -> Ints:
    """Return the flat indices that `take_columns` reads."""
    return columns * (shape[2] * shape[3]) + _compute_offsets(shape, columns.shape[-3:])


@lru_cache(maxsize=128)
def _compute_offsets(shape: tuple[int, ...], result_shape: tuple[int, ...]) -> Ints:
    """Return [sizes, requests, samples] in full: adding a broadcast array is much slower."""
    size_count, width, request_count, sample_count = shape
    offsets = np.arange(request_count * sample_count).reshape(request_count, sample_count)
    offsets = np.arange(size_count)[:, None, None] * (width * offsets.size) + offsets
    return offsets + np.zeros(result_shape, dtype=np.int64)
