"""Background tasks and timeouts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from service.domain.errors import UserError

logger = logging.getLogger(__name__)

_POLL_COUNT = 8
_POLL_INTERVAL_S = 0.001
_running_tasks: set[asyncio.Task[Any]] = set()


def spawn_task[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task and keep a strong reference to it; the event loop keeps only a weak one."""
    task = asyncio.create_task(coroutine)
    _running_tasks.add(task)
    task.add_done_callback(_running_tasks.discard)
    return task


def resolve_future(future: asyncio.Future[bool], value: bool) -> None:
    """Set the result of `future` to `value`, unless it is already done."""
    if not future.done():
        future.set_result(value)


class Timeout:
    """Calls `on_expiry` after `timeout_s`, unless it is cancelled.

    The last milliseconds are counted in event loop iterations. If this process is overloaded, a
    reply may be unread in a socket buffer; the iterations then take longer, and it is read.
    """

    def __init__(self, timeout_s: float, on_expiry: Callable[[], None]) -> None:
        self._on_expiry = on_expiry
        self._schedule_poll(timeout_s - _POLL_COUNT * _POLL_INTERVAL_S, _POLL_COUNT)

    def cancel(self) -> None:
        self._timer.cancel()

    def _schedule_poll(self, delay_s: float, remaining_polls: int) -> None:
        loop = asyncio.get_running_loop()
        if remaining_polls:
            arguments = _POLL_INTERVAL_S, remaining_polls - 1
            self._timer = loop.call_later(delay_s, self._schedule_poll, *arguments)
        else:
            self._timer = loop.call_later(delay_s, self._on_expiry)


def create_timeout_future(timeout_s: float) -> asyncio.Future[bool]:
    """Return a future that resolves to False unless it is resolved within `timeout_s`."""
    future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
    timeout = Timeout(timeout_s, lambda: resolve_future(future, False))
    future.add_done_callback(lambda _: timeout.cancel())
    return future


class FailureLogger:
    """Logs only the first failure of a recurring job, and its recovery."""

    def __init__(self, job_name: str) -> None:
        self._job_name = job_name
        self._is_failing = False

    def record_failure(self, error: Exception) -> None:
        if not self._is_failing:
            unexpected_error = None if isinstance(error, UserError) else error
            logger.warning("%s: %s", self._job_name, error, exc_info=unexpected_error)
        self._is_failing = True

    def record_success(self) -> None:
        if self._is_failing:
            logger.info("%s: recovered", self._job_name)
        self._is_failing = False


async def run_periodically(
    job_name: str, step: Callable[[], Awaitable[object]], interval_s: float
) -> None:
    """Call `step` until cancelled, logging errors. Sleep `interval_s` unless it returned True."""
    failure_logger = FailureLogger(job_name)
    while True:
        has_more_work = False
        try:
            has_more_work = await step() is True
            failure_logger.record_success()
        except Exception as error:
            failure_logger.record_failure(error)
        await asyncio.sleep(0 if has_more_work else interval_s)


class CoalescingRunner:
    """Coalesces concurrent calls of `job`. Each caller awaits a run that starts after its call."""

    def __init__(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._job = job
        self._lock = asyncio.Lock()
        self._pending_run: asyncio.Task[None] | None = None

    async def __call__(self) -> None:
        self._pending_run = self._pending_run or spawn_task(self._run_job())
        await asyncio.shield(self._pending_run)

    async def _run_job(self) -> None:
        async with self._lock:
            self._pending_run = None
            await self._job()
