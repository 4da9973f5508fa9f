"""Commits new decisions to one partition in batches, and buffers them during an outage."""

import asyncio
import logging

from service.domain.decision import Decision
from service.runtime.clock import Clock
from service.runtime.tasks import FailureLogger, Timeout, spawn_task
from service.serving.decision_batches import MAX_WAIT_COMMITS, BatchQueue, DecisionBatch
from service.serving.degradation_logger import DegradationLogger
from service.serving.outage_buffer import OutageBuffer, compute_weight
from service.storage.base import Store

logger = logging.getLogger(__name__)

DRAIN_TIMEOUT_S = 4.0
_RETRY_DELAY_S = 0.1
_RETENTION_MARGIN_MS = 30_000


class DecisionWriter:
    def __init__(self, store: Store, partition: int, buffer: OutageBuffer, clock: Clock) -> None:
        self._store = store
        self._partition = partition
        self._buffer = buffer
        self._clock = clock
        self._queue = BatchQueue()
        self._is_stalled = False
        """The latest commit failed or timed out, so requests do not wait for the store."""
        self._flush_task: asyncio.Task[None] | None = None
        self._failure_logger = FailureLogger("storing decisions")
        self._degradation_logger = DegradationLogger(clock)

    def __len__(self) -> int:
        return self._queue.decision_count

    def submit(self, decision: Decision) -> asyncio.Future[bool]:
        """Return a future: True once `decision` is stored, False if it is buffered or dropped."""
        waiter: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        buffer, batches = self._buffer, self._queue.batches
        if buffer.free_capacity <= 0 and batches and batches[0].is_degraded:
            buffer.on_drop(1)
            waiter.set_result(False)
            return waiter
        weight = compute_weight(decision)
        buffer.free_capacity -= weight
        batch = self._queue.append_decision(decision, weight)
        self._flush_task = self._flush_task or spawn_task(self._flush_queue())
        batch.waiters.append(waiter)
        if self._is_stalled:
            batch.release_waiters(is_stored=False)
        elif batch.timeout is None:
            max_wait_s = MAX_WAIT_COMMITS * self._store.timeout_s
            batch.timeout = Timeout(max_wait_s, lambda: self._expire_batch(batch))
        return waiter

    async def drain(self) -> None:
        """Wait up to DRAIN_TIMEOUT_S for the buffered decisions, then drop and log the rest."""
        if flush_task := self._flush_task:
            await asyncio.wait([flush_task], timeout=DRAIN_TIMEOUT_S)
            if flush_task.cancel():
                self._buffer.on_drop(len(self))
                logger.warning("dropped %d buffered decisions at shutdown", len(self))

    async def _flush_queue(self) -> None:
        queue = self._queue
        while queue.batches:
            batch = queue.seal_first_batch(is_stalled=self._is_stalled)
            try:
                await self._commit_batch(batch)
            except Exception as error:
                self._failure_logger.record_failure(error)
                self._enter_stall("a commit failed")
                await asyncio.sleep(_RETRY_DELAY_S)
            else:
                self._failure_logger.record_success()
                self._degradation_logger.record_commit()
                self._buffer.free_capacity += queue.batches.popleft().weight
                self._is_stalled = False
                batch.release_waiters(is_stored=True)
        self._flush_task = None

    def _expire_commit(self) -> None:
        self._enter_stall(f"a commit exceeded the timeout of {self._store.timeout_s * 1000:g} ms")

    def _expire_batch(self, batch: DecisionBatch) -> None:
        self._degradation_logger.record_degradation("commits are queued")
        batch.release_waiters(is_stored=False)

    def _enter_stall(self, reason: str) -> None:
        self._degradation_logger.record_degradation(reason)
        self._is_stalled = True
        for batch in self._queue.batches:
            batch.release_waiters(is_stored=False)

    async def _commit_batch(self, batch: DecisionBatch) -> None:
        """Conflicts are ignored: they mean that an attempt that seemed to fail was committed."""
        if batch.is_degraded:
            # The store would count a retry twice if it had already evicted the decision.
            deadline_ms = self._clock.get_time_ms() + _RETENTION_MARGIN_MS
            retained = [
                decision for decision in batch.decisions if decision.retained_until > deadline_ms
            ]
            self._buffer.on_drop(len(batch.decisions) - len(retained))
            batch.decisions = retained
        changes = [(None, decision) for decision in batch.decisions]
        timeout = Timeout(self._store.timeout_s, self._expire_commit)
        try:
            await self._store.commit_changes(self._partition, changes)
        finally:
            timeout.cancel()
