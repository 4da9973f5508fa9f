"""Sends a response's head and body with one system call. uvicorn writes them separately."""

import asyncio

_SUCCESS_STATUS_LINE = b"HTTP/1.1 200 "


class ResponseTransport:
    """The methods of a transport that uvicorn's `RequestResponseCycle` calls."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pending_head = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        """Buffer the head of a 200 response until the next `write`, `flush` or `close`."""
        if head := self._pending_head:
            self._pending_head = b""
            self._transport.write(head + data)
        elif data.startswith(_SUCCESS_STATUS_LINE):
            self._pending_head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        if self._pending_head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()
