"""The key codec for cells, strata and counters. No other module depends on bit positions.

A cell is an ad at a position, on a page of a class and size, in a stratum. A stratum is a request
segment in an experiment group. Keys are stored, so this layout is part of the stored format:

    bits   field
    59-62  group_index, high 4 bits
    49-58  segment_index, high 10 bits
    46-48  counter kind (0 in a cell key)
    26-45  ad
    18-25  page_class
    14-17  size
    10-13  position, from 0
    1-9    segment_index, low 9 bits: min_size (4) | max_size (4) | restricted (1)
    0      group_index, low bit
"""

from functools import cached_property
from typing import NamedTuple, Self

from policy_core.domain.catalog import MAX_SIZE, NO_AD, Pages
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Bools, Ints

AD_INDEX_BITS = 20
MAX_PAGE_CLASS = 255
POLICY_GROUP, HOLDOUT_GROUP = 0, 1
CONTROL_GROUP = 2
"""The caller's baseline pages."""
IMPORTED_RANDOMIZED_GROUP, IMPORTED_OBSERVATIONAL_GROUP = 3, 4
"""Imported logs, with and without valid propensities."""

_AD_MASK = (1 << AD_INDEX_BITS) - 1
_STRATUM_MASK = 0x3FFF << 49 | 0x3FF
_SIZE_RANGE_MASK = 0xFF << 2
_POSITION_MASK = 15 << 10
_COUNTER_KIND_SHIFT = 46


class Segment(NamedTuple):
    """The request attributes by which counts are partitioned."""

    min_size: int = 0
    max_size: int = MAX_SIZE
    restricted: bool = False
    """The request had more than size limits: see `Request.has_features`."""


def encode_segment(segment: Segment) -> int:
    return segment.min_size << 5 | segment.max_size << 1 | segment.restricted


def decode_segment(segment_index: int) -> Segment:
    return Segment(segment_index >> 5 & 15, segment_index >> 1 & 15, bool(segment_index & 1))


def _decode_segment_index[KeyT: (int, Ints)](key: KeyT) -> KeyT:
    return (key >> 49 & 0x3FF) << 9 | key >> 1 & 0x1FF


def _decode_group_index[KeyT: (int, Ints)](key: KeyT) -> KeyT:
    return (key >> 59 & 15) << 1 | key & 1


class Stratum(NamedTuple):
    """The request segment and the experiment group of a decision."""

    segment_index: int = encode_segment(Segment())
    group_index: int = POLICY_GROUP

    @classmethod
    def from_key(cls, key: int) -> Self:
        """Decode the stratum of a stratum key, a cell key or a counter key."""
        return cls(_decode_segment_index(key), _decode_group_index(key))

    @classmethod
    def from_segment(cls, segment: Segment, group_index: int = POLICY_GROUP) -> Self:
        return cls(encode_segment(segment), int(group_index))

    @classmethod
    def from_request(cls, request: Request, group_index: int = POLICY_GROUP) -> Self:
        segment = Segment(request.min_size, request.max_size, request.has_features)
        return cls.from_segment(segment, group_index)

    @property
    def key(self) -> int:
        segment_index, group_index = self
        high_bits = group_index >> 1 << 59 | segment_index >> 9 << 49
        return high_bits | (segment_index & 0x1FF) << 1 | group_index & 1

    @property
    def size_range_key(self) -> int:
        """The key of the unrestricted policy stratum with the same requested sizes."""
        return self.key & _SIZE_RANGE_MASK

    @property
    def segment(self) -> Segment:
        return decode_segment(self.segment_index)

    @property
    def is_holdout(self) -> bool:
        return self.group_index == HOLDOUT_GROUP


def encode_cell_key[KeyT: (int, Ints)](
    ad: KeyT,
    page_class: KeyT | int,
    size: KeyT | int,
    position: KeyT | int,
    stratum_key: KeyT | int,
) -> KeyT:
    return ad << 26 | page_class << 18 | size << 14 | position << 10 | stratum_key


def decode_cell_key[KeyT: (int, Ints)](key: KeyT) -> tuple[KeyT, KeyT, KeyT, KeyT, KeyT]:
    """Return (ad, page_class, size, position, stratum_key). The counter kind is ignored."""
    ad, page_class = key >> 26 & _AD_MASK, key >> 18 & MAX_PAGE_CLASS
    return ad, page_class, key >> 14 & 15, key >> 10 & 15, key & _STRATUM_MASK


def encode_page_cells(pages: Pages, stratum_key: int) -> tuple[Ints, Ints]:  # 2 of [ads shown]
    """Return the page index and the cell key of each ad on `pages`."""
    filled = pages.ads != NO_AD
    page_indices, positions = filled.nonzero()
    classes, sizes = pages.classes[page_indices], filled.sum(axis=1)[page_indices]
    return page_indices, encode_cell_key(pages.ads[filled], classes, sizes, positions, stratum_key)


def strip_position_and_stratum(keys: Ints) -> Ints:
    """Return keys that are equal for cells with the same ad, page class and size."""
    return keys & ~(_POSITION_MASK | _STRATUM_MASK)


def encode_counter_kind(kind: int) -> int:
    """Return the bits that turn a cell key or a stratum key into a counter key of `kind`."""
    return kind << _COUNTER_KIND_SHIFT


def decode_counter_kind[KeyT: (int, Ints)](key: KeyT) -> KeyT:
    return key >> _COUNTER_KIND_SHIFT & 7


def strip_counter_kind[KeyT: (int, Ints)](key: KeyT) -> KeyT:
    return key & ~(7 << _COUNTER_KIND_SHIFT)


class Cells:
    """Cell keys, with each field decoded as a column of shape [cells]."""

    def __init__(self, keys: Ints) -> None:
        self.keys = keys
        self.ad, self.page_class, self.size, self.position, self.stratum_key = decode_cell_key(keys)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def segment_index(self) -> Ints:
        return _decode_segment_index(self.keys)

    @cached_property
    def group_index(self) -> Ints:
        return _decode_group_index(self.keys)

    @cached_property
    def size_range_key(self) -> Ints:
        """Each cell's `Stratum.size_range_key`."""
        return self.keys & _SIZE_RANGE_MASK

    @cached_property
    def segment_key(self) -> Ints:
        """The key of the policy stratum with the same size range and `restricted` flag."""
        return self.keys & (_SIZE_RANGE_MASK | 2)

    @cached_property
    def restricted(self) -> Bools:
        return (self.keys & 2).astype(bool)

    @cached_property
    def holdout(self) -> Bools:
        is_holdout: Bools = self.group_index == HOLDOUT_GROUP
        return is_holdout

    @cached_property
    def observational(self) -> Bools:
        """Whether the page was chosen by logic that may depend on unrecorded information."""
        groups = self.group_index
        is_observational: Bools = (groups == CONTROL_GROUP) | (
            groups == IMPORTED_OBSERVATIONAL_GROUP
        )
        return is_observational
