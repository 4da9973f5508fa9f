"""Runs the work of a large request in a thread, so that it does not delay other requests."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

MAX_INLINE_AD_COUNT = 2000
"""The event loop parses and scores a request with at most this many ads: a few milliseconds."""

# A single thread, since each further one would compete with the event loop for the GIL.
_executor = ThreadPoolExecutor(1, thread_name_prefix="large-request")


def run_in_background[T](function: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_executor, function)
