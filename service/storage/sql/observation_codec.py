"""The stored form of `Observations`: a format byte, then Zstandard-compressed MessagePack."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from compression import zstd
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from policy_core.domain.ad_numbering import AD_FIELD_COUNT
from policy_core.domain.observations import SAMPLING_VARIANCE, Observations
from policy_core.numeric.arrays import Floats
from policy_core.planning.state import UnknownFormatError

_FORMAT = 1
_ARRAY_TYPES = {
    "row_keys": "<i8",
    "cell_keys": "<i8",
    "context": "<i8",
    "list_lengths": "<i4",
    "listed_ads": "<i4",
    "list_signs": "i1",
    "log_predictions": "<f4",
    "amounts": "<f8",
    "times": "<f8",
}
_LIST_ENTRY_ARRAYS = ("listed_ads", "list_signs")


class _Chunk(msgspec.Struct, array_like=True):
    feature_keys: tuple[int, ...]
    arrays: list[bytes]
    """In the order of `_ARRAY_TYPES`. Each is row-major, so that chunks concatenate as bytes."""


_decode_chunk = msgspec.msgpack.Decoder(_Chunk).decode


def encode_observations(observations: Observations, served_at: Floats | None = None) -> bytes:
    """With `served_at` [rows], each row is discounted from that time instead of a common one.

    A late click or a retraction then has the same weight as its impression.
    """
    return encode_row_ranges(observations, served_at, [0, len(observations)])[0]


def encode_row_ranges(
    observations: Observations, served_at: Floats | None, row_bounds: Sequence[int]
) -> list[bytes]:
    """Like `encode_observations`, for the rows between each pair of consecutive `row_bounds`."""
    lists = observations.listed_ads
    arrays: list[NDArray[Any]] = [
        observations.row_keys,
        observations.cell_keys,
        observations.context,
        np.diff(lists.indptr),
        lists.indices,
        lists.data,
        observations.log_predictions,
        observations.amounts.T,
        np.full(len(observations), observations.time) if served_at is None else served_at,
    ]
    typed_arrays = {
        name: np.ascontiguousarray(array, dtype)
        for array, (name, dtype) in zip(arrays, _ARRAY_TYPES.items(), strict=True)
    }
    feature_keys, bodies = tuple(observations.feature_keys.tolist()), []
    for start, stop in pairwise(row_bounds):
        rows, entries = slice(start, stop), slice(lists.indptr[start], lists.indptr[stop])
        buffers = [
            array[entries if name in _LIST_ENTRY_ARRAYS else rows].tobytes()
            for name, array in typed_arrays.items()
        ]
        encoded_chunk = msgspec.msgpack.encode(_Chunk(feature_keys, buffers))
        bodies.append(bytes([_FORMAT]) + zstd.compress(encoded_chunk, level=1))
    return bodies


def decode_observations(bodies: Iterable[bytes], half_life: float | None) -> list[Observations]:
    """Decode `bodies` for `merge_observations`.

    Without Redis there is a chunk per commit, and arrays for each would be slow. So chunks with
    the same features are concatenated first.
    """
    groups: dict[tuple[int, ...], list[_Chunk]] = defaultdict(list)
    for body in bodies:
        if body[0] != _FORMAT:
            message = f"stored observations have format {body[0]}; this release reads {_FORMAT}"
            raise UnknownFormatError(message)
        chunk = _decode_chunk(zstd.decompress(body[1:]))
        groups[chunk.feature_keys].append(chunk)
    return [_concatenate_chunks(chunks, half_life) for chunks in groups.values()]


def _concatenate_chunks(chunks: list[_Chunk], half_life: float | None) -> Observations:
    arrays: dict[str, NDArray[Any]] = {
        name: np.frombuffer(bytearray().join(chunk.arrays[index] for chunk in chunks), dtype)
        for index, (name, dtype) in enumerate(_ARRAY_TYPES.items())
    }
    row_count, feature_keys = len(arrays["row_keys"]), chunks[0].feature_keys
    offsets = np.append(0, arrays["list_lengths"].cumsum()).astype(np.int32)
    lists = arrays["list_signs"], arrays["listed_ads"], offsets
    time, amounts = float(arrays["times"].max(initial=0)), arrays["amounts"].reshape(row_count, 4).T
    if half_life:
        factors = 0.5 ** ((time - arrays["times"]) / half_life)  # [rows]
        amounts *= factors
        amounts[SAMPLING_VARIANCE] *= factors
    return Observations(
        time,
        arrays["row_keys"],
        arrays["cell_keys"],
        np.array(feature_keys, dtype=np.int64),
        arrays["context"].reshape(row_count, len(feature_keys)),
        sparse.csr_array(lists, shape=(row_count, AD_FIELD_COUNT)),
        arrays["log_predictions"],
        amounts,
    )
