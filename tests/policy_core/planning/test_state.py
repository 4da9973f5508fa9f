import zlib

import msgspec
import numpy as np
import pytest

from policy_core.planning.state import (
    FORMAT,
    StateError,
    StateSchema,
    StateStruct,
    UnknownFormatError,
    VersionedState,
    decode_state,
    encode_state,
)


class ExampleTotals(StateStruct, frozen=True):
    clicks: int


class ExampleState(VersionedState, frozen=True, tag=3):
    totals: ExampleTotals


def migrate_v1_to_v2(data):
    return {"clicks": data["click_count"]}


def migrate_v2_to_v3(data):
    return {"totals": data}


SCHEMA = StateSchema(ExampleState, {1: migrate_v1_to_v2, 2: migrate_v2_to_v3})
STATE = ExampleState(ExampleTotals(clicks=7))


def test_arrays_round_trip_with_their_dtype_and_shape():
    data = {"a": np.eye(2, dtype=np.float32), "b": [np.int64(3), None, {"c": np.zeros(0, bool)}]}
    decoded = decode_state(encode_state(data))
    np.testing.assert_array_equal(decoded["a"], data["a"], strict=True)
    np.testing.assert_array_equal(decoded["b"][2]["c"], data["b"][2]["c"], strict=True)
    assert decoded["b"][:2] == [3, None]


def test_struct_round_trips_with_its_version():
    encoded = encode_state(STATE)
    assert encoded[0] == 2
    assert decode_state(encoded) == {"version": 3, "totals": {"clicks": 7}}
    assert SCHEMA.load(decode_state(encoded)) == STATE


def test_format_1_is_decoded_and_migrated():
    encoded = b"\x01" + zlib.compress(msgspec.msgpack.encode({"click_count": 7}))
    assert SCHEMA.load(decode_state(encoded)) == STATE


def test_migration_starts_at_the_stored_version():
    assert SCHEMA.load({"version": 2, "clicks": 7}) == STATE


@pytest.mark.parametrize("data", [None, {}])
def test_absent_state_loads_as_none(data):
    assert SCHEMA.load(data) is None


def test_later_format_or_version_is_rejected():
    with pytest.raises(UnknownFormatError, match=f"format {FORMAT + 1}"):
        decode_state(bytes([FORMAT + 1]) + encode_state({})[1:])
    with pytest.raises(UnknownFormatError, match="version 4"):
        SCHEMA.load({"version": 4, "totals": {"clicks": 7}})


@pytest.mark.parametrize(
    ("data", "key"),
    [
        ({"version": 3}, "totals"),
        ({"version": 3, "totals": {"clicks": 7}, "extra": 1}, "extra"),
        ({"version": 3, "totals": {"clicks": 7, "extra": 1}}, "extra"),
        ({"version": 3, "totals": {"clicks": "7"}}, "clicks"),
        ({"renamed": 7}, "click_count"),
    ],
)
def test_missing_unknown_or_mistyped_key_is_named_in_the_error(data, key):
    with pytest.raises(StateError, match=key):
        SCHEMA.load(data)


@pytest.mark.parametrize("encoded", [b"", b"\x01garbage", b"\x02", encode_state(STATE)[:-1]])
def test_corrupt_state_is_rejected(encoded):
    with pytest.raises(StateError):
        decode_state(encoded)


def test_object_arrays_are_not_pickled():
    with pytest.raises(ValueError, match="pickle"):
        encode_state({"a": np.array([object()])})
