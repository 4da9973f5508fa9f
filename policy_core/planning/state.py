"""The codec and the schemas of saved state.

The first byte is the format. The rest is compressed MessagePack, with numpy arrays as an extension:
zlib in format 1, which is only read, and Zstandard in format 2. Independently of the format, each
state has a schema version, and is migrated from earlier versions when it is loaded.
"""

import io
import zlib
from collections.abc import Callable, Mapping
from compression import zstd
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

FORMAT = 2
_DECOMPRESSORS: dict[int, Callable[[bytes], bytes]] = {1: zlib.decompress, 2: zstd.decompress}
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
_ARRAY_EXTENSION_CODE = 1
_VERSION_FIELD = "version"

type StateData = dict[str, Any]
"""Decoded state: numbers, strings, bytes, None, numpy arrays, and lists and dicts of those."""
type Migration = Callable[[StateData], StateData]


class StateError(ValueError):
    """Saved state is corrupt, or does not match its schema."""


class UnknownFormatError(StateError):
    """Saved state has a format or a version from a later release."""


class StateStruct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of saved structs. Fields have no defaults, so that a missing key is an error."""


class VersionedState(StateStruct, frozen=True, tag_field=_VERSION_FIELD):
    """The base of a top-level state. A subclass declares its schema version as `tag=N`."""


@dataclass(frozen=True)
class StateSchema[StateT: VersionedState]:
    state_type: type[StateT]
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    """`migrations[n]` converts version n to n + 1, without the version field."""

    @property
    def version(self) -> int:
        tag = self.state_type.__struct_config__.tag
        assert isinstance(tag, int)
        return tag

    def load(self, data: StateData | None) -> StateT | None:
        """Migrate and validate `data`. Return None if no state was saved.

        Version 1 has no version field, and represents the absence of state as an empty dict.
        """
        if not data:
            return None
        fields, name = dict(data), self.state_type.__name__
        stored_version = fields.pop(_VERSION_FIELD, 1)
        if stored_version not in range(1, self.version + 1):
            raise UnknownFormatError(
                f"{name} has version {stored_version!r}; this release reads 1 to {self.version}"
            )
        try:
            for version in range(stored_version, self.version):
                fields = self.migrations[version](fields)
            return msgspec.convert(fields, self.state_type, builtin_types=[bytes])
        except (LookupError, TypeError, ValueError) as error:
            raise StateError(f"{name} version {stored_version} is invalid: {error!r}") from error


class EmptyState(VersionedState, frozen=True, tag=1):
    """The state type of a stateless policy."""


EMPTY_STATE_SCHEMA = StateSchema(EmptyState)


def encode_state(value: StateStruct | Mapping[str, Any]) -> bytes:
    """Encode a struct, or a mapping of structs and plain data, in the current format."""
    packed = msgspec.msgpack.encode(value, enc_hook=_encode_numpy_value)
    return bytes([FORMAT]) + zstd.compress(packed, options=_ZSTD_OPTIONS)


def decode_state(encoded: bytes) -> StateData:
    """Decode any released format to plain data, for `StateSchema.load`."""
    if not encoded:
        raise StateError("the saved state is empty")
    if encoded[0] not in _DECOMPRESSORS:
        raise UnknownFormatError(
            f"the saved state has format {encoded[0]}; this release reads 1 to {FORMAT}"
        )
    try:
        packed = _DECOMPRESSORS[encoded[0]](encoded[1:])
        return msgspec.msgpack.decode(packed, type=dict[str, Any], ext_hook=_decode_array)
    except (zlib.error, zstd.ZstdError, ValueError) as error:
        raise StateError(f"the saved state is corrupt: {error}") from error


def _encode_numpy_value(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return msgspec.msgpack.Ext(_ARRAY_EXTENSION_CODE, buffer.getvalue())
    raise NotImplementedError(f"cannot encode a {type(value).__name__} in saved state")


def _decode_array(extension_code: int, data: memoryview) -> object:
    return np.load(io.BytesIO(data), allow_pickle=False)
