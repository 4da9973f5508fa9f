"""Open decisions and counters in Redis."""

import asyncio
from collections.abc import Collection, Sequence
from itertools import batched
from typing import Any

import numpy as np

from policy_core.numeric.arrays import Ints
from service.domain.counters import SUMMARY_KEYS
from service.domain.decision import Decision
from service.runtime.tasks import CoalescingRunner
from service.storage.base import CounterCursor, CounterPage, DecisionChange
from service.storage.redis.client import RedisClient
from service.storage.redis.commits import encode_commit
from service.storage.redis.keys import (
    SCRATCH_KEY,
    STREAM_KEY,
    format_counter_keys,
    format_decision_keys,
)
from service.storage.redis.records import decode_decisions, encode_msgpack

_ENCODED_SUMMARY_KEYS = encode_msgpack([str(key) for key in SUMMARY_KEYS])
_SUMMARY_BATCH_SIZE = 50


class RedisStore:
    """Implements `Store`."""

    def __init__(self, client: RedisClient, timeout_s: float) -> None:
        self._client = client
        self.timeout_s = timeout_s
        self._write_probe = CoalescingRunner(self._probe_partitions)

    @property
    def partition_count(self) -> int:
        return self._client.partition_count

    async def read_decisions(
        self, partition: int, decision_ids: Collection[int]
    ) -> dict[int, Decision]:
        keys = format_decision_keys(decision_ids)
        records = await self._client.run_script("read_decisions", partition, keys=keys)
        return {decision.id: decision for decision in decode_decisions(records)}

    async def commit_changes(self, partition: int, changes: Sequence[DecisionChange]) -> set[int]:
        conflicting_ids: set[int] = set()
        while changes:  # the script writes all changes or none, so conflicts are removed first
            keys, arguments = encode_commit(changes)
            indices = await self._client.run_script("commit", partition, *arguments, keys=keys)
            if not indices:
                break
            conflicting_ids.update(changes[index][1].id for index in indices)
            changes = [change for change in changes if change[1].id not in conflicting_ids]
        return conflicting_ids

    async def read_counters(self, slot_id: int, cursor: CounterCursor) -> CounterPage:
        partition, slot_keys = slot_id % self.partition_count, format_counter_keys([slot_id])
        reply = await self._client.run_script("read_counters", partition, *cursor, keys=slot_keys)
        epoch, sequence, keys, values, is_complete, checksum = reply
        return CounterPage(
            CounterCursor(epoch.decode(), int(float(sequence))),
            _parse_integers(keys),
            _parse_integers(values),
            bool(is_complete),
            int(checksum),
        )

    async def read_summary_counters(self, slot_ids: Collection[int]) -> dict[int, dict[int, int]]:
        counters_by_slot, partition_count = {}, self.partition_count
        for partition in range(partition_count):
            partition_slot_ids = [
                slot_id for slot_id in slot_ids if slot_id % partition_count == partition
            ]
            for batch in batched(partition_slot_ids, _SUMMARY_BATCH_SIZE, strict=False):
                keys = format_counter_keys(batch)
                reply = await self._client.run_script(
                    "read_summary_counters", partition, _ENCODED_SUMMARY_KEYS, keys=keys
                )
                rows = _parse_integers(reply).reshape(len(batch), -1).tolist()  # [slots, keys]
                for slot_id, row in zip(batch, rows, strict=True):
                    counters_by_slot[slot_id] = dict(zip(SUMMARY_KEYS, row, strict=True))
        return counters_by_slot

    async def move_counters(
        self, slot_id: int, source_keys: Sequence[int], target_keys: Sequence[int]
    ) -> None:
        """Atomically add each source counter to its target, and delete the source."""
        arguments = [encode_msgpack(list(map(str, keys))) for keys in (source_keys, target_keys)]
        partition, slot_keys = slot_id % self.partition_count, format_counter_keys([slot_id])
        await self._client.run_script("move_counters", partition, *arguments, keys=slot_keys)

    async def get_archive_lag_s(self) -> float:
        lags_ms = await self._run_on_all_partitions("get_archive_lag", STREAM_KEY)
        return float(max(0, *lags_ms)) / 1000

    async def probe_write(self) -> None:
        await self._write_probe()

    async def close(self) -> None:
        await self._client.close()

    async def _probe_partitions(self) -> None:
        await self._run_on_all_partitions("probe_write", SCRATCH_KEY)

    async def _run_on_all_partitions(self, script_name: str, key: str) -> list[Any]:
        calls = [
            self._client.run_script(script_name, partition, keys=[key])
            for partition in range(self.partition_count)
        ]
        return await asyncio.gather(*calls)


def _parse_integers(text: bytes) -> Ints:
    return np.fromstring(text, dtype=np.int64, sep=" ")
