"""Array types, grouping and sorted-key lookup. Comments beside arrays give their shapes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]


def sum_by_bin(bins: Ints, values: Floats, shape: tuple[int, ...]) -> Floats:
    """Sum `values` into a 2-D table of `shape`; `bins` are indices into the flattened table."""
    return np.asarray(np.bincount(bins, values, shape[0] * shape[1]), dtype=float).reshape(shape)


def group_indices_by_label(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct label, in ascending order, with the indices at which it occurs."""
    order = labels.argsort(kind="stable")
    distinct_labels, starts = np.unique(labels[order], return_index=True)
    return zip(distinct_labels.tolist(), np.split(order, starts)[1:], strict=True)


def find_key_indices(query_keys: Ints, sorted_keys: Ints) -> Ints:
    """Return each query key's index in `sorted_keys`, or `len(sorted_keys)` if absent."""
    indices = sorted_keys.searchsorted(query_keys)
    if not len(sorted_keys):
        return indices
    return np.where(sorted_keys.take(indices, mode="clip") == query_keys, indices, len(sorted_keys))


def look_up_by_key(
    query_keys: Ints, sorted_keys: Ints, values: Floats, default: float = 0.0
) -> Floats:
    """Index the last axis of `values`, which follows `sorted_keys`, by `query_keys`."""
    padded_values = np.concatenate([values, np.full((*values.shape[:-1], 1), default)], axis=-1)
    return padded_values[..., find_key_indices(query_keys, sorted_keys)]


def reindex_by_key(
    columns: Floats | Ints, old_keys: Ints, new_keys: Ints, fill: float = 0.0
) -> Floats:
    """Reindex the last axis of `columns` from `old_keys` to the sorted `new_keys`.

    Saved state identifies cells by key, because row indices change as cells are added and removed.
    """
    if np.array_equal(old_keys, new_keys):
        return np.asarray(columns, dtype=float)
    reindexed = np.full((*columns.shape[:-1], len(new_keys) + 1), fill)
    reindexed[..., find_key_indices(old_keys, new_keys)] = columns
    return reindexed[..., :-1]
