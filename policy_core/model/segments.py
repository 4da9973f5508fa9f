"""Assign each cell a segment effect, by its request's segment and the source of its page.

Requests with features and those without can come from different audiences, so they are separate
segments. Control pages and each kind of import have segment effects of their own too. So they
inform the model only through comparisons among themselves, whatever their audience or their period.
"""

from typing import NamedTuple

import numpy as np

from policy_core.evidence.weighting import Evidence, is_external
from policy_core.numeric.arrays import Floats, Ints


class SegmentAssignment(NamedTuple):
    segment_keys: list[int]
    """The segments of the slot's randomized traffic that have their own effect."""
    indices: Ints  # [cells]
    segment_count: int
    reference_index: int
    signature: tuple[int, ...]


def assign_segments(evidence: Evidence, max_count: int) -> SegmentAssignment:
    """Number the segments of the randomized traffic from 0, and then those of each other group."""
    cells, impressions = evidence.cells, evidence.impressions
    external = is_external(cells)
    own = _assign_top_segments(cells.segment_key, impressions * ~external, max_count)
    indices, segment_count, signature = own.indices, own.segment_count, own.signature
    for group_index in np.unique(cells.group_index[external]).tolist():
        is_member = cells.group_index == group_index
        group = _assign_top_segments(cells.segment_key, impressions * is_member, max_count)
        indices = np.where(is_member, segment_count + group.indices, indices)
        segment_count += group.segment_count
        signature += (group_index, *group.signature)
    return SegmentAssignment(
        own.segment_keys, indices, segment_count, own.reference_index, signature
    )


def _assign_top_segments(
    cell_keys: Ints, cell_impressions: Floats, max_count: int
) -> SegmentAssignment:
    impressions = np.bincount(cell_keys, cell_impressions, 1)  # [segment keys]
    observed_keys = np.flatnonzero(impressions)
    ranked_keys = observed_keys[np.argsort(-impressions[observed_keys])]
    top_keys = np.sort(ranked_keys[:max_count]).tolist()
    index_by_key = np.zeros(len(impressions), dtype=np.int64)
    index_by_key[observed_keys] = len(top_keys)
    index_by_key[top_keys] = range(len(top_keys))
    count, reference_index = int(index_by_key.max()) + 1, int(index_by_key[impressions.argmax()])
    indices = index_by_key[cell_keys]
    return SegmentAssignment(top_keys, indices, count, reference_index, (*top_keys, count))
