"""Assignment of requests with a baseline to the treatment or the control group."""

from hashlib import blake2s
from random import Random
from typing import NamedTuple

from service.domain.decision import ExperimentGroup

_HASH_BITS = 63


class Assignment(NamedTuple):
    group: ExperimentGroup
    unit_hash: int | None


class GroupAssigner:
    """A unit's hash depends only on the installation's secret: not on the slot, worker or share.

    A unit is treated if its hash is below the share, so raising the share moves units one way only.
    """

    def __init__(self, secret: bytes, rng: Random) -> None:
        self._keyed_hash = blake2s(key=secret, digest_size=8, person=b"unit_id")
        self._rng = rng

    def assign_group(self, unit_id: str | None, treatment_share: float) -> Assignment:
        """Without `unit_id`, each request is assigned independently."""
        unit_hash = None if unit_id is None else self._hash_unit_id(unit_id)
        variate = self._rng.getrandbits(_HASH_BITS) if unit_hash is None else unit_hash
        is_treated = variate < treatment_share * 2**_HASH_BITS
        return Assignment("treatment" if is_treated else "control", unit_hash)

    def _hash_unit_id(self, unit_id: str) -> int:
        digest = self._keyed_hash.copy()
        digest.update(unit_id.encode())
        return int.from_bytes(digest.digest()) >> 64 - _HASH_BITS
