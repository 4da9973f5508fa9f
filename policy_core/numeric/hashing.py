"""Stable 64-bit hashes. Stored observations and model state contain them, so they never change."""

from functools import lru_cache
from hashlib import blake2b

import numpy as np

from policy_core.numeric.arrays import Ints

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2^64 divided by the golden ratio, as in Fibonacci hashing."""


@lru_cache(maxsize=16_384)
def hash_text(text: str) -> int:
    """Return a positive 63-bit hash of `text`."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1 | 1


def combine_hashes(first: Ints | int, second: Ints | int) -> Ints:
    """Hash two integer arrays elementwise. The order of the arguments matters."""
    mixed = np.atleast_1d(first).astype(np.uint64) + np.uint64(1)
    for addend in (np.asarray(second).astype(np.uint64), np.uint64(0)):
        mixed = mixed * _MULTIPLIER
        mixed = (mixed ^ mixed >> np.uint64(29)) + addend
    return mixed.view(np.int64)
