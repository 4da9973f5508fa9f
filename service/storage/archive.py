"""Transfers decisions from the Redis stream to SQL, and rebuilds Redis from SQL.

Each stream entry contains its predecessor's token, and SQL stores the token of the last archived
entry. A mismatch means that Redis was rolled back, and triggers a rebuild. The SQL calls here
block, so this never runs in a process that serves requests. Each partition has its own lock, so
the archivers of several replicas work on different partitions concurrently.
"""

import logging
from contextlib import AbstractContextManager
from itertools import batched, chain
from typing import NamedTuple

from sqlalchemy import Connection

from service.domain.errors import StoreUnavailableError
from service.runtime.clock import Clock
from service.storage.redis.client import RedisClient
from service.storage.redis.keys import STREAM_KEY, format_counter_keys
from service.storage.redis.rebuild import PartitionRebuild
from service.storage.redis.records import decode_decisions
from service.storage.sql import counters, cursors, decisions, slots
from service.storage.sql.cursors import StreamCursor
from service.storage.sql.database import Database, KeepAlive

logger = logging.getLogger(__name__)

_PARTITION_LOCK = "archive-{}"
_STREAM_BATCH_BYTES = 1 << 20
_PURGE_BATCH_SIZE = 500


class StreamBatch(NamedTuple):
    """The stream entries after a cursor."""

    record_arrays: list[bytes]
    end_cursor: StreamCursor
    is_contiguous: bool
    """The partition is open, and the batch starts immediately after the cursor."""
    has_more: bool


class Archive:
    def __init__(self, database: Database, redis_client: RedisClient, clock: Clock) -> None:
        self._database = database
        self._redis_client = redis_client
        self._clock = clock

    async def archive_batch(self, *, wait: bool = True) -> bool:
        """Archive one batch per partition, or rebuild it. Return True if entries remain.

        Without `wait`, skip each partition that another archiver has locked.
        """
        has_more, last_error = False, None
        partitions = await self._list_partitions()
        saved_cursors = self._load_cursors()
        for partition in partitions:
            try:
                # Without the lock the cursor may be stale, so this can only rule out work.
                head = await self._read_stream(partition, saved_cursors.get(partition), 0)
                if head.is_contiguous and not head.record_arrays:
                    continue
                lock_name = _PARTITION_LOCK.format(partition)
                with self._database.acquire_lock(lock_name, wait=wait) as keep_alive:
                    if keep_alive:
                        has_more |= await self._archive_partition(partition, keep_alive)
            except StoreUnavailableError as error:  # other cluster nodes may be available
                last_error = error
        if last_error and not has_more:
            raise last_error
        return has_more

    async def rebuild_redis(self) -> None:
        """Rebuild every partition from SQL, after archiving its remaining entries."""
        for partition in await self._list_partitions():
            with self._database.acquire_lock(_PARTITION_LOCK.format(partition)) as keep_alive:
                assert keep_alive
                await self._rebuild_partition(partition, keep_alive)

    async def purge_deleted_slots(self) -> None:
        """Delete the Redis counters of deleted slots."""
        with self._database.open_connection() as connection:
            deletion_flags = slots.load_deletion_flags(connection)
        deleted_ids = [slot_id for slot_id, is_deleted in deletion_flags.items() if is_deleted]
        partitions = await self._list_partitions()
        for partition in partitions:
            slot_ids = [
                slot_id for slot_id in deleted_ids if slot_id % len(partitions) == partition
            ]
            for batch in batched(slot_ids, _PURGE_BATCH_SIZE, strict=False):
                keys = format_counter_keys(batch)
                await self._redis_client.run_script("delete_keys", partition, keys=keys)

    async def _list_partitions(self) -> range:
        await self._redis_client.detect_topology()
        return range(self._redis_client.partition_count)

    def _load_cursors(self) -> dict[int, StreamCursor]:
        with self._database.open_connection() as connection:
            return cursors.load_cursors(connection)

    def _open_transaction(self, partition: int) -> AbstractContextManager[Connection]:
        is_aligned = self._redis_client.partition_count == decisions.LOCK_PARTITION_COUNT
        lock_partition = partition if is_aligned else None
        return self._database.open_transaction(decisions.WRITE_LOCK, lock_partition)

    async def _archive_partition(self, partition: int, keep_alive: KeepAlive) -> bool:
        cursor = self._load_cursors().get(partition)
        batch = await self._read_stream(partition, cursor)
        if not batch.is_contiguous:
            if cursor:
                logger.warning("Redis partition %d has diverged from SQL: rebuilding", partition)
            await self._rebuild_partition(partition, keep_alive)
            return False
        if batch.record_arrays:
            with self._open_transaction(partition) as connection:
                _store_batch(connection, batch)
                cursors.save_cursor(connection, partition, batch.end_cursor)
            await self._read_stream(partition, batch.end_cursor, 0)  # trims, which resets the lag
        return batch.has_more

    async def _read_stream(
        self, partition: int, cursor: StreamCursor | None, byte_limit: int = _STREAM_BATCH_BYTES
    ) -> StreamBatch:
        """Trim the entries up to `cursor`, and read on. A `byte_limit` of 0 reads a few entries."""
        cursor = cursor or StreamCursor()
        arguments = cursor.sequence, cursor.entry_token, byte_limit
        *header, record_arrays = await self._redis_client.run_script(
            "read_stream", partition, *arguments, keys=[STREAM_KEY]
        )
        state, epoch, previous_token, sequence, entry_token = (field.decode() for field in header)
        expected = "open", cursor.epoch, cursor.entry_token
        return StreamBatch(
            record_arrays,
            StreamCursor(epoch, int(sequence), entry_token),
            is_contiguous=(state, epoch, previous_token) == expected,
            has_more=sum(map(len, record_arrays)) >= _STREAM_BATCH_BYTES,
        )

    async def _rebuild_partition(self, partition: int, keep_alive: KeepAlive) -> None:
        """Fence the partition, archive its stream, delete its keys, and restore them from SQL."""
        rebuild = PartitionRebuild(self._redis_client, partition, keep_alive)
        await rebuild.fence_partition()
        cursor = StreamCursor()
        while (batch := await self._read_stream(partition, cursor)).record_arrays:
            with self._open_transaction(partition) as connection:
                _store_batch(connection, batch)
            cursor = batch.end_cursor
            keep_alive()
        await rebuild.delete_keys()
        with self._database.open_connection() as connection:
            for slot_id, is_deleted in slots.load_deletion_flags(connection).items():
                if slot_id % self._redis_client.partition_count != partition:
                    continue
                keep_alive()
                if not is_deleted:
                    page = counters.load_changed_counters(connection, slot_id)
                    await rebuild.restore_counters(slot_id, page)
                now_ms = self._clock.get_time_ms()
                for retained in decisions.stream_retained_decisions(connection, slot_id, now_ms):
                    await rebuild.restore_decisions(retained)
        with self._database.open_transaction() as connection:
            start_cursor = StreamCursor(rebuild.epoch, 0, rebuild.epoch)
            cursors.save_cursor(connection, partition, start_cursor)
        await rebuild.open_partition()


def _store_batch(connection: Connection, batch: StreamBatch) -> None:
    copies = chain.from_iterable(map(decode_decisions, batch.record_arrays))
    decisions.upsert_decisions(connection, copies)
