"""Signed decision ids, so that a forged or expired id is rejected without a store lookup."""

from hashlib import blake2s
from hmac import compare_digest
from struct import Struct

from service.domain.errors import UnknownDecisionError

_PAYLOAD = Struct(">QIQ")  # decision id, slot id, expiry time in Unix milliseconds
_MAC_BYTES = 10


class DecisionIdSigner:
    def __init__(self, secret: bytes) -> None:
        self._keyed_hash = blake2s(key=secret, digest_size=_MAC_BYTES)

    def sign_id(self, decision_id: int, slot_id: int, expires_at: int) -> str:
        """Return the public `decision_id`: the arguments and their MAC, in hexadecimal."""
        payload = _PAYLOAD.pack(decision_id, slot_id, expires_at)
        return (payload + self._compute_mac(payload)).hex()

    def verify_id(self, signed_id: str) -> tuple[int, int, int]:
        """Return `(decision_id, slot_id, expires_at)`, or raise UnknownDecisionError."""
        try:
            decoded_id = bytes.fromhex(signed_id)
        except ValueError:
            decoded_id = b""
        payload = decoded_id[: _PAYLOAD.size]
        if not compare_digest(decoded_id[_PAYLOAD.size :], self._compute_mac(payload)):
            raise UnknownDecisionError("decision_id was not issued by this service")
        return _PAYLOAD.unpack(payload)

    def _compute_mac(self, payload: bytes) -> bytes:
        mac = self._keyed_hash.copy()
        mac.update(payload)
        return mac.digest()
