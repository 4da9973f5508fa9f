"""The blocking client: an `AsyncClient` on a background event loop.

A socket timeout limits each read; only cancellation enforces a deadline for a whole request.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, Self

from sortucb_client.async_client import AsyncClient


class _LoopThread:
    """One process's event loop and `AsyncClient`."""

    def __init__(self, async_client: AsyncClient) -> None:
        self.async_client = async_client
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sortucb", daemon=True)
        self._thread.start()

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        if threading.current_thread() is self._thread:
            coroutine.close()
            raise RuntimeError("calling the client from on_feedback_error would deadlock")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self) -> None:
        self.run_coroutine(self._finish_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish_tasks(self) -> None:
        await self.async_client.close()
        # Other threads may be waiting for requests, which fail now that the connections are closed.
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*other_tasks, return_exceptions=True)


def _copy_parameters[**P](
    constructor: Callable[P, AsyncClient],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Client, P], None]]:
    """Give an `__init__` the signature of `constructor`, for type checkers and `help`."""
    return wraps(AsyncClient.__init__)


def _wrap_method[**P, T](
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @wraps(method)
    def call_method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        thread = self._get_loop_thread()
        return thread.run_coroutine(method(thread.async_client, *args, **kwargs))

    return call_method


class Client:
    """Has the parameters and methods of `AsyncClient`. It is thread-safe and fork-safe.

    Close it, or use `with`, to send the queued feedback. It is also closed at interpreter exit.
    """

    @_copy_parameters(AsyncClient)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._create_async_client = partial(AsyncClient, *args, **kwargs)
        self._threads_by_pid = {os.getpid(): _LoopThread(self._create_async_client())}
        self._is_closed = False
        atexit.register(self.close)

    select = _wrap_method(AsyncClient.select)
    select_batch = _wrap_method(AsyncClient.select_batch)
    send_feedback = _wrap_method(AsyncClient.send_feedback)
    record_feedback = _wrap_method(AsyncClient.record_feedback)
    record_feedback_batch = _wrap_method(AsyncClient.record_feedback_batch)
    flush = _wrap_method(AsyncClient.flush)
    list_slots = _wrap_method(AsyncClient.list_slots)
    get_slot = _wrap_method(AsyncClient.get_slot)
    put_slot = _wrap_method(AsyncClient.put_slot)
    patch_slot = _wrap_method(AsyncClient.patch_slot)
    delete_slot = _wrap_method(AsyncClient.delete_slot)
    get_ad = _wrap_method(AsyncClient.get_ad)
    put_ad = _wrap_method(AsyncClient.put_ad)
    patch_ad = _wrap_method(AsyncClient.patch_ad)
    delete_ad = _wrap_method(AsyncClient.delete_ad)
    get_stats = _wrap_method(AsyncClient.get_stats)
    get_explanation = _wrap_method(AsyncClient.get_explanation)
    get_decision = _wrap_method(AsyncClient.get_decision)
    get_metrics = _wrap_method(AsyncClient.get_metrics)
    check_liveness = _wrap_method(AsyncClient.check_liveness)
    check_readiness = _wrap_method(AsyncClient.check_readiness)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Flush the feedback queue, and close the connections."""
        self._is_closed = True
        atexit.unregister(self.close)
        if thread := self._threads_by_pid.pop(os.getpid(), None):
            thread.close()

    def _get_loop_thread(self) -> _LoopThread:
        """A forked process inherits no threads, and must not share its parent's connections."""
        if self._is_closed:
            raise RuntimeError("the client is closed")
        if (pid := os.getpid()) not in self._threads_by_pid:
            thread = _LoopThread(self._create_async_client())
            if self._threads_by_pid.setdefault(pid, thread) is not thread:
                thread.close()
        return self._threads_by_pid[pid]
