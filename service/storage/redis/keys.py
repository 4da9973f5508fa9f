"""The names of a partition's keys. `RedisClient.run_script` adds the partition's prefix."""

from collections.abc import Iterable

HEAD_KEY = "head"
STREAM_KEY = "stream"
SCRATCH_KEY = "scratch"
"""Exists only within a script. A cluster therefore rejects a script that declares this key for as
long as the partition's hash slot is migrating."""


def format_key_prefix(partition: int) -> str:
    """Return the prefix whose hash tag assigns all keys of `partition` to one cluster node."""
    return f"sortucb:{{{partition}}}:"


def format_decision_keys(decision_ids: Iterable[int]) -> list[str]:
    return [f"d:{decision_id}" for decision_id in decision_ids]


def format_counter_keys(slot_ids: Iterable[int]) -> list[str]:
    """Return two keys per slot: its counters, and the order in which they changed."""
    return [f"{kind}:{slot_id}" for slot_id in slot_ids for kind in "cz"]
