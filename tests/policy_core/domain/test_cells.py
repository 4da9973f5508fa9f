import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policy_core.domain.cells import (
    HOLDOUT_GROUP,
    Cells,
    Segment,
    Stratum,
    decode_cell_key,
    decode_counter_kind,
    encode_cell_key,
    encode_counter_kind,
    strip_counter_kind,
)
from policy_core.domain.request import Request


def build_bit_field_strategy(bit_count):
    return st.integers(0, 2**bit_count - 1)


def test_keys_keep_their_stored_values():
    stratum = Stratum.from_request(Request(2, 5, exclude=(7,)), HOLDOUT_GROUP)
    assert stratum.key == 0b0010_0101_1_1
    assert stratum.size_range_key == 0b0010_0101_0_0
    assert stratum.segment == Segment(2, 5, restricted=True)
    assert Stratum().key == 0b0000_1100_0_0
    assert encode_cell_key(3, 1, 4, 2, stratum.key) == 0b11_00000001_0100_0010_0010010111
    assert encode_counter_kind(3) == 3 * 2**46


@given(st.tuples(*map(build_bit_field_strategy, (20, 8, 4, 4, 19, 5, 3))))
def test_every_field_round_trips_through_a_63_bit_key(fields):
    *cell_fields, segment_index, group_index, counter_kind = fields
    stratum = Stratum(segment_index, group_index)
    cell_key = encode_cell_key(*cell_fields, stratum.key)
    counter_key = cell_key | encode_counter_kind(counter_kind)
    assert counter_key < 2**63
    assert decode_cell_key(counter_key) == (*cell_fields, stratum.key)
    assert Stratum.from_key(counter_key) == stratum
    assert decode_counter_kind(counter_key) == counter_kind
    assert strip_counter_kind(counter_key) == cell_key
    cells = Cells(np.array([cell_key]))
    assert (cells.segment_index[0], cells.group_index[0]) == stratum
    assert cells.holdout[0] == (group_index == HOLDOUT_GROUP)
