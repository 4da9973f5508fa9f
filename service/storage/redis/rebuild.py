"""The steps that replace the keys of one partition with the contents of SQL."""

import secrets
from collections.abc import Callable, Sequence
from itertools import batched, count
from typing import Any

from service.domain.decision import Decision
from service.storage.base import CounterPage
from service.storage.redis.client import RedisClient, ScriptArgument
from service.storage.redis.keys import SCRATCH_KEY, format_counter_keys, format_decision_keys
from service.storage.redis.records import encode_decision, encode_msgpack

_BATCH_SIZE = 2_000


class PartitionRebuild:
    """One run of lua/rebuild.lua's steps. `before_step` is called before each."""

    def __init__(
        self, client: RedisClient, partition: int, before_step: Callable[[], object]
    ) -> None:
        self.epoch = secrets.token_hex(8)
        self._client = client
        self._partition = partition
        self._before_step = before_step
        self._step_indices = count()

    async def fence_partition(self) -> None:
        await self._run_step("fence_partition")

    async def delete_keys(self) -> None:
        """Scan until a pass finds nothing: a scan skips keys if the partition changes node."""
        while await self._scan_and_delete_keys():
            pass

    async def restore_counters(self, slot_id: int, page: CounterPage) -> None:
        for start in range(0, len(page.keys), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            counters = list(map(str, page.keys[rows].tolist())), page.values[rows].tolist()
            keys = format_counter_keys([slot_id])
            await self._run_step("restore_counters", encode_msgpack(counters), keys=keys)

    async def restore_decisions(self, decisions: Sequence[Decision]) -> None:
        records = [encode_decision(decision) for decision in decisions]
        headers = [
            (len(record), str(decision.retained_until))
            for decision, record in zip(decisions, records, strict=True)
        ]
        keys = format_decision_keys([decision.id for decision in decisions])
        arguments = encode_msgpack(headers), b"".join(records)
        await self._run_step("restore_decisions", *arguments, keys=keys)

    async def open_partition(self) -> None:
        await self._run_step("open_partition")

    async def _scan_and_delete_keys(self) -> int:
        """Run one full scan, and return the number of keys that it found."""
        key_count, scan_cursor = 0, b""
        while scan_cursor != b"0":
            scan_cursor, keys = await self._run_step("scan_keys", scan_cursor or 0)
            for batch in batched(map(bytes.decode, keys), _BATCH_SIZE, strict=False):
                await self._run_step("delete_keys", keys=batch)
            key_count += len(keys)
        return key_count

    async def _run_step(
        self, name: str, *arguments: ScriptArgument, keys: Sequence[str] = ()
    ) -> Any:
        self._before_step()
        step = self.epoch, next(self._step_indices), name, *arguments
        # With SCRATCH_KEY, no step runs while the partition's keys are split between two nodes.
        return await self._client.run_script(
            "rebuild", self._partition, *step, keys=[SCRATCH_KEY, *keys]
        )
