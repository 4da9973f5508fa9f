"""Groups new decisions into batches, each of which is one commit."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from service.domain.decision import Decision
from service.runtime.tasks import Timeout, resolve_future

MAX_BATCH_WEIGHT = 500
MIN_BATCH_SIZE_LIMIT = 32
MAX_WAIT_COMMITS = 3
"""A request waits for the commit in flight, for at most one queued batch, and for its own. So at
this queue length, only MAX_BATCH_WEIGHT closes the last batch."""


@dataclass(slots=True)
class DecisionBatch:
    decisions: list[Decision] = field(default_factory=list)
    weight: int = 0
    is_degraded: bool = False
    """At least one of its responses was sent before the commit."""
    waiters: list[asyncio.Future[bool]] = field(default_factory=list)
    """One future per request, so that cancelling a request does not affect the others."""
    timeout: Timeout | None = None

    def release_waiters(self, *, is_stored: bool) -> None:
        self.is_degraded |= not is_stored
        for waiter in self.waiters:
            resolve_future(waiter, is_stored)
        if self.timeout:
            self.timeout.cancel()
        self.waiters, self.timeout = [], None


class BatchQueue:
    """A FIFO queue of batches, of which only the last can accept decisions."""

    def __init__(self) -> None:
        self.batches: deque[DecisionBatch] = deque()
        self._open_batch: DecisionBatch | None = None
        self._size_limit = MIN_BATCH_SIZE_LIMIT

    @property
    def decision_count(self) -> int:
        return sum(len(batch.decisions) for batch in self.batches)

    def append_decision(self, decision: Decision, weight: int) -> DecisionBatch:
        """Add `decision` to the open batch, or to a new one if that is full. Return the batch."""
        batch = self._open_batch
        if (
            batch is None
            or batch.weight >= MAX_BATCH_WEIGHT
            or (len(batch.decisions) >= self._size_limit and len(self.batches) < MAX_WAIT_COMMITS)
        ):
            batch = self._open_batch = DecisionBatch()
            self.batches.append(batch)
        batch.decisions.append(decision)
        batch.weight += weight
        return batch

    def seal_first_batch(self, *, is_stalled: bool) -> DecisionBatch:
        """Return the oldest batch, which stays queued but accepts no further decisions.

        Later batches are limited to half of the requests in flight, so that the worker responds to
        one half while the store commits the other. During a stall no request waits for the store.
        """
        half_in_flight = MAX_BATCH_WEIGHT if is_stalled else self.decision_count // 2
        self._size_limit = max(MIN_BATCH_SIZE_LIMIT, half_in_flight)
        if len(self.batches) == 1:
            self._open_batch = None
        return self.batches[0]
