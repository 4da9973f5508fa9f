"""The memory bound on unfinished request bodies."""

import asyncio

import pytest

from service.api.body_reader import BodyReader
from service.api.errors import IncompleteBodyError, OverloadedError

MIB = 2**20


async def start_upload(reader, byte_count):
    """Return the reading task and its message queue, after the first chunk has been read."""
    messages = asyncio.Queue()
    messages.put_nowait({"body": b" " * byte_count, "more_body": True})
    task = asyncio.create_task(
        reader.read_body({b"content-type": b"application/json"}, messages.get)
    )
    await asyncio.sleep(0)
    return task, messages


async def complete_upload(reader, byte_count):
    task, messages = await start_upload(reader, byte_count)
    messages.put_nowait({"body": b"", "more_body": False})
    return len(await task)


async def test_stalled_upload_blocks_only_large_bodies_until_it_disconnects():
    reader = BodyReader(max_buffered_bytes=2 * MIB)
    stalled_task, messages = await start_upload(reader, MIB)
    with pytest.raises(OverloadedError):
        await complete_upload(reader, MIB // 2)
    assert await complete_upload(reader, 1000) == 1000
    messages.put_nowait({"type": "http.disconnect"})
    with pytest.raises(IncompleteBodyError):
        await stalled_task
    assert [await complete_upload(reader, MIB) for _ in range(3)] == [MIB] * 3


async def test_small_unfinished_bodies_are_bounded_too():
    reader = BodyReader(max_buffered_bytes=3000)
    uploads = [await start_upload(reader, 1000) for _ in range(3)]
    with pytest.raises(OverloadedError):
        await complete_upload(reader, 1000)
    assert all(task.cancel() for task, _ in uploads)
