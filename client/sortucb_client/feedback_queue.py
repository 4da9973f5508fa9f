"""A bounded queue that sends feedback in batches, and retries each event independently."""

import asyncio
import heapq
import logging
import random
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from sortucb_client.errors import ApiError
from sortucb_client.models import FeedbackFields, FeedbackStatus

type BatchSender = Callable[[list[FeedbackFields]], Awaitable[Sequence[FeedbackStatus | ApiError]]]
type DropCallback = Callable[[FeedbackFields, ApiError], None]

_logger = logging.getLogger("sortucb_client")
_MAX_BATCH_SIZE = 1_000
_LINGER_S = 0.01
_INITIAL_BACKOFF_S = 0.05
_MAX_EVENT_BACKOFF_S = 5.0
_MAX_SENDER_BACKOFF_S = 0.5
_INVALID_BODY_STATUSES = 400, 413, 422


@dataclass(order=True, slots=True)
class _QueuedEvent:
    retry_at: float
    fields: FeedbackFields = field(compare=False)
    failure_count: int = field(default=0, compare=False)
    max_batch_size: int = field(default=_MAX_BATCH_SIZE, compare=False)
    """Halved when a whole batch fails, which isolates an event that causes the failure."""


class FeedbackQueue:
    """New events and retries go in separate batches, so that a failing event blocks no other."""

    def __init__(self, send_batch: BatchSender, capacity: int, on_drop: DropCallback) -> None:
        self._send_batch, self._capacity, self._on_drop = send_batch, capacity, on_drop
        self._new_events: deque[_QueuedEvent] = deque()
        self._retry_heap: list[_QueuedEvent] = []
        self._events_in_flight: list[_QueuedEvent] = []
        self._has_new_events = asyncio.Event()
        self._sender_task: asyncio.Task[None] | None = None
        self._last_error: ApiError | None = None

    def __len__(self) -> int:
        return len(self._new_events) + len(self._retry_heap) + len(self._events_in_flight)

    def enqueue_event(self, fields: FeedbackFields) -> bool:
        """Return False, and drop the event, if the queue is full."""
        if len(self) >= self._capacity:
            self._drop_event(fields, ApiError("queue_full", f"{len(self)} events are queued"))
            return False
        self._new_events.append(_QueuedEvent(0.0, fields))
        self._has_new_events.set()
        if self._sender_task is None or self._sender_task.done():
            self._sender_task = asyncio.create_task(self._send_until_empty())
        return True

    async def flush(self, timeout_s: float) -> bool:
        """Return whether the queue became empty within `timeout_s`."""
        if self._sender_task is not None:
            await asyncio.wait([self._sender_task], timeout=timeout_s)
        return not self

    async def close(self, timeout_s: float) -> None:
        """Flush for at most `timeout_s`, then drop the remaining events."""
        if await self.flush(timeout_s) or self._sender_task is None:
            return
        self._sender_task.cancel()
        await asyncio.wait([self._sender_task])
        error = ApiError("client_closed", f"unsent after {timeout_s:g} s ({self._last_error})")
        for events in (self._events_in_flight, self._retry_heap, self._new_events):
            for event in events:
                self._drop_event(event.fields, error)
            events.clear()

    async def _send_until_empty(self) -> None:
        failure_count = 0
        await asyncio.sleep(_LINGER_S)
        while self:
            if not self._new_events:
                self._has_new_events.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._retry_heap[0].retry_at - monotonic()):
                        await self._has_new_events.wait()
            has_progress = await self._send_events(self._pop_new_events())
            has_progress |= await self._send_events(self._pop_due_retries())
            failure_count = 0 if has_progress else failure_count + 1
            if failure_count:
                await asyncio.sleep(_sample_backoff_s(failure_count, _MAX_SENDER_BACKOFF_S))

    def _pop_new_events(self) -> list[_QueuedEvent]:
        event_count = min(len(self._new_events), _MAX_BATCH_SIZE)
        return [self._new_events.popleft() for _ in range(event_count)]

    def _pop_due_retries(self) -> list[_QueuedEvent]:
        events: list[_QueuedEvent] = []
        heap, now, max_batch_size = self._retry_heap, monotonic(), _MAX_BATCH_SIZE
        while heap and heap[0].retry_at <= now:
            max_batch_size = min(max_batch_size, heap[0].max_batch_size)
            if len(events) >= max_batch_size:
                break
            events.append(heapq.heappop(heap))
        return events

    async def _send_events(self, events: list[_QueuedEvent]) -> bool:
        """Return whether the service processed any of `events`."""
        if not events:
            return False
        self._events_in_flight = events
        try:
            results = await self._send_batch([event.fields for event in events])
        except ApiError as error:
            self._events_in_flight = []
            return self._handle_batch_error(events, error)
        self._events_in_flight = []
        failed_events = []
        for event, result in zip(events, results, strict=True):
            if not isinstance(result, ApiError):
                continue
            if result.is_retryable:
                self._last_error = result
                failed_events.append(event)
                continue
            self._drop_event(event.fields, result)
            if result.code == "shown_conflict" and (clicked := event.fields.get("clicked")):
                fields = FeedbackFields(decision_id=event.fields["decision_id"], clicked=clicked)
                self._new_events.append(_QueuedEvent(0.0, fields))
        self._schedule_retries(failed_events, _MAX_BATCH_SIZE)
        return len(failed_events) < len(events)

    def _handle_batch_error(self, events: list[_QueuedEvent], error: ApiError) -> bool:
        is_invalid = error.status in _INVALID_BODY_STATUSES
        if is_invalid and len(events) == 1:
            self._drop_event(events[0].fields, error)
            return True
        if not is_invalid and (self._last_error is None or self._last_error.code != error.code):
            _logger.warning("sending feedback failed, and will be retried: %s", error)
        self._last_error = error
        self._schedule_retries(events, (len(events) + 1) // 2, has_backoff=not is_invalid)
        return is_invalid

    def _schedule_retries(
        self, events: list[_QueuedEvent], max_batch_size: int, *, has_backoff: bool = True
    ) -> None:
        failure_count = has_backoff + min((event.failure_count for event in events), default=0)
        retry_at = monotonic() + has_backoff * _sample_backoff_s(
            failure_count, _MAX_EVENT_BACKOFF_S
        )
        for event in events:
            retry = _QueuedEvent(retry_at, event.fields, failure_count, max_batch_size)
            heapq.heappush(self._retry_heap, retry)

    def _drop_event(self, fields: FeedbackFields, error: ApiError) -> None:
        try:
            self._on_drop(fields, error)
        except Exception:
            _logger.exception("on_feedback_error raised an exception")


def log_dropped_event(fields: FeedbackFields, error: ApiError) -> None:
    _logger.warning("dropped feedback for decision %r: %s", fields["decision_id"], error)


def _sample_backoff_s(failure_count: int, max_backoff_s: float) -> float:
    """Exponential backoff, with jitter so that clients do not retry simultaneously."""
    backoff_s = min(max_backoff_s, _INITIAL_BACKOFF_S * 2.0 ** min(failure_count, 16))
    return random.uniform(backoff_s / 2, backoff_s)
