"""Scores with an index packed into their low bits, so that one `max` or `sort` finds both.

`argmax` and `argsort` take several times as long, and would dominate the cost of a request.
"""

import numpy as np

from policy_core.domain.cells import AD_INDEX_BITS
from policy_core.numeric.arrays import Floats, Ints

MAX_SINGLE_PRECISION_WIDTH = 256
"""A float32 holds an index below this, and keeps four significant digits."""
_INDEX_FIELDS = {
    4: (np.int32, MAX_SINGLE_PRECISION_WIDTH - 1),
    8: (np.int64, (1 << AD_INDEX_BITS) - 1),
}
"""The integer type and the index mask, by item size."""
SCORE_RESOLUTION = 1e-9
"""Float64 scores with this relative difference keep their order when packed."""


def pack_scores(scores: Floats, axis: int) -> Floats:
    """Pack each score's index on `axis` into it, in place. The lower index wins a positive tie."""
    integer_type, mask = _INDEX_FIELDS[scores.itemsize]
    bits: Ints = scores.view(integer_type)
    reversed_indices = np.arange(scores.shape[axis] - 1, -1, -1, dtype=integer_type)
    bits &= ~mask
    bits |= reversed_indices.reshape(-1, *[1] * (scores.ndim - 1 - axis))
    return scores


def unpack_indices(packed_scores: Floats, width: int) -> Ints:
    """`width` is the length of the packed axis. 0 and -inf unpack to the last index."""
    integer_type, mask = _INDEX_FIELDS[packed_scores.itemsize]
    return np.subtract(width - 1, packed_scores.view(integer_type) & mask, dtype=np.int64)


def unpack_scores(packed_scores: Floats) -> Floats:
    integer_type, mask = _INDEX_FIELDS[packed_scores.itemsize]
    return np.asarray((packed_scores.view(integer_type) & ~mask).view(packed_scores.dtype))
