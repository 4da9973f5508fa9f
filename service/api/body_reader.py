"""Reads JSON request bodies within the size and memory limits."""

from collections.abc import Mapping

from starlette.types import Message, Receive

from service.api import errors
from service.schemas import limits

JSON_MEDIA_TYPE = b"application/json"
_SMALL_BODY_BYTES = 64 * 1024
_TOO_LARGE_MESSAGE = f"the body exceeds the limit of {limits.MAX_BODY_BYTES} bytes"


class BodyReader:
    """Bounds the total size of a worker's unfinished bodies by `max_buffered_bytes`.

    Large bodies may use only half of it, so that stalled uploads cannot block `/select`.
    """

    def __init__(self, max_buffered_bytes: int = limits.MAX_UNFINISHED_BODY_BYTES) -> None:
        self._max_buffered_bytes = max_buffered_bytes
        self._buffered_bytes = 0

    async def read_body(self, headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
        """Return the unparsed body, after checking its Content-Type and its size limits."""
        content_type = headers.get(b"content-type", b"")
        if (
            content_type != JSON_MEDIA_TYPE
            and content_type.partition(b";")[0].strip().lower() != JSON_MEDIA_TYPE
        ):
            raise errors.UnsupportedMediaTypeError("Content-Type must be application/json")
        if int(headers.get(b"content-length", 0)) > limits.MAX_BODY_BYTES:
            raise errors.BodyTooLargeError(_TOO_LARGE_MESSAGE)
        message = await receive()
        is_complete = "body" in message and not message["more_body"]
        body: bytes = message["body"] if is_complete else await self._read_chunks(message, receive)
        if len(body) > _SMALL_BODY_BYTES:
            _validate_value_count(body)
        return body

    async def _read_chunks(self, message: Message, receive: Receive) -> bytes:
        body = bytearray()
        try:
            while "body" in message:
                body += message["body"]
                self._buffered_bytes += len(message.pop("body"))
                if len(body) > limits.MAX_BODY_BYTES:
                    raise errors.BodyTooLargeError(_TOO_LARGE_MESSAGE)
                if not message["more_body"]:
                    return bytes(body)
                limit_divisor = 2 if len(body) > _SMALL_BODY_BYTES else 1
                if self._buffered_bytes > self._max_buffered_bytes // limit_divisor:
                    raise errors.OverloadedError("too many request bodies are unfinished; retry")
                message = await receive()
            raise errors.IncompleteBodyError("the connection closed before the end of the body")
        finally:
            self._buffered_bytes -= len(body)
            body.clear()  # the traceback references this frame


def _validate_value_count(body: bytes) -> None:
    """Parsing cost depends on the value count more than on bytes. These two counts bound it."""
    if body.count(b",") > limits.MAX_BODY_COMMAS:
        raise errors.BodyTooLargeError(
            f"the body exceeds the limit of {limits.MAX_BODY_COMMAS} commas"
        )
    if body.count(b"[") + body.count(b"{") > limits.MAX_BODY_CONTAINERS:
        raise errors.BodyTooLargeError(
            f"the body exceeds the limit of {limits.MAX_BODY_CONTAINERS} arrays and objects"
        )
