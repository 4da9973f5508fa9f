"""Encodes a batch of decision changes as the keys and arguments of lua/commit.lua."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

from service.domain.counters import compute_deltas
from service.storage.base import DecisionChange
from service.storage.redis.client import ScriptArgument
from service.storage.redis.keys import STREAM_KEY, format_counter_keys, format_decision_keys
from service.storage.redis.records import encode_decision, encode_msgpack

_INSERT_VERSION = -1
"""The expected version that marks an insert."""


def encode_commit(changes: Sequence[DecisionChange]) -> tuple[list[str], list[ScriptArgument]]:
    """Return the script's keys and arguments. The decision ids of `changes` must be distinct."""
    records = [encode_decision(new) for _, new in changes]
    expiry_times = [new.retained_until if old is None else 0 for old, new in changes]
    amounts_by_slot = _sum_deltas(changes)
    # Lua numbers have 53 bits of precision, so counter keys are sent as strings.
    header = (
        [_INSERT_VERSION if old is None else old.version for old, _ in changes],
        list(map(len, records)),
        list(map(str, expiry_times)),
        str(min(filter(None, expiry_times), default="")),
        [(list(map(str, amounts)), list(amounts.values())) for amounts in amounts_by_slot.values()],
    )
    decision_keys = format_decision_keys([new.id for _, new in changes])
    keys = [STREAM_KEY, *decision_keys, *format_counter_keys(amounts_by_slot)]
    # Lua's MessagePack library has no binary type, so the records are a separate argument.
    return keys, [os.urandom(8).hex(), encode_msgpack(header), b"".join(records)]


def _sum_deltas(changes: Sequence[DecisionChange]) -> dict[int, dict[int, int]]:
    """Return the total amounts by slot id and counter key. Equal deltas are expanded once."""
    occurrence_counts = Counter([(new.slot_id, compute_deltas(old, new)) for old, new in changes])
    amounts_by_slot: dict[int, dict[int, int]] = defaultdict(dict)
    for (slot_id, deltas), occurrence_count in occurrence_counts.items():
        amounts, items = amounts_by_slot[slot_id], iter(deltas)
        for key in items:
            amounts[key] = amounts.get(key, 0) + next(items) * occurrence_count
    return amounts_by_slot
