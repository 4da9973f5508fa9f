"""Polling helpers, so that tests wait on conditions and not on fixed delays."""

import asyncio
import time

_POLL_INTERVAL_S = 0.02


def wait_until(condition, timeout_s=60):
    """Poll `condition` and return its first truthy value. An AssertionError counts as false."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            value = condition()
            assert value, f"{condition} is still false after timeout_s={timeout_s}"
            return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_POLL_INTERVAL_S)


async def wait_until_async(condition, timeout_s=60):
    """Poll the coroutine function `condition` and return its first truthy value."""
    async with asyncio.timeout(timeout_s):
        while not (value := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_INTERVAL_S)
    return value
