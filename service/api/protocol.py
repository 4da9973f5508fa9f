"""uvicorn's HTTP/1.1 protocol, with a read timeout and JSON errors for invalid framing.

The parser, zttp, keeps the body of a request that offers `Upgrade: h2c`, and enforces the header
limits in docs/api.md.
"""

import asyncio
import sys
from http import HTTPStatus
from typing import override

import zttp
from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from service.api import errors
from service.api.response_transport import ResponseTransport
from service.domain.errors import ServiceError

_MAX_PIPELINED_BYTES = 64 * 1024
"""Input that arrives during a response is buffered by the parser, outside `BodyReader`'s bound."""


class HttpProtocol(ZttpProtocol):
    read_timeout_s = 30.0
    """From a request's first byte, or from a new connection, to the request's last byte."""

    _read_timer: asyncio.TimerHandle | None = None
    _is_ignoring_input = False
    _pipelined_byte_count = 0

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._response_transport = ResponseTransport(transport)
        self._start_read_timer()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_read_timer()
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes) -> None:
        if self._is_ignoring_input:
            return
        cycle = self.cycle
        if cycle is None or cycle.response_complete:
            self._pipelined_byte_count = 0
        elif not cycle.more_body:
            self._pipelined_byte_count += len(data)
            if self._pipelined_byte_count > _MAX_PIPELINED_BYTES:
                self._is_ignoring_input, cycle.keep_alive = True, False
                return
        super().data_received(data)

    @override
    def handle_events(self, event: zttp.Event) -> None:
        previous_cycle = self.cycle
        was_reading_body = previous_cycle is not None and previous_cycle.more_body
        super().handle_events(event)
        cycle = self.cycle
        if cycle is not previous_cycle:
            cycle.transport = self._response_transport  # type: ignore[assignment]
        if cycle is None or cycle.more_body:
            self._start_read_timer()
        elif not cycle.response_complete:
            self._cancel_read_timer()
        elif was_reading_body:  # the rest of a body whose request was already rejected
            self._cancel_read_timer()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        elif self.timeout_keep_alive_task is None:  # not idle, so the next head is incomplete
            self._start_read_timer()

    @override
    def on_response_complete(self) -> None:
        self._response_transport.flush()
        super().on_response_complete()

    @override
    def handle_remote_protocol_error(self) -> None:
        is_reading_body = self.cycle is not None and self.cycle.more_body
        # zttp has one exception type for syntax errors and for limits.
        if "size limit" in str(sys.exception()) and not is_reading_body:
            message = "the limits are 100 headers, 16 KiB per line and 64 KiB in total"
            self._reject_request(errors.HeadersTooLargeError(message))
        else:
            self._reject_request(errors.MalformedHttpError("the request is not valid HTTP/1.1"))
        # Closing with unread input would reset the connection before the client reads the error.
        self.flow.resume_reading()
        self.transport.write_eof()
        self._start_read_timer()

    @override
    def _should_upgrade(self) -> bool:
        return False  # the base class logs two warnings for each ignored `Upgrade` header

    def _start_read_timer(self) -> None:
        if self._read_timer is None:
            self._read_timer = self.loop.call_later(self.read_timeout_s, self._handle_read_timeout)

    def _cancel_read_timer(self) -> None:
        if self._read_timer is not None:
            self._read_timer.cancel()
            self._read_timer = None

    def _handle_read_timeout(self) -> None:
        if not self._is_ignoring_input:
            message = f"the request was not complete after {self.read_timeout_s:g} s"
            self._reject_request(errors.RequestTimeoutError(message))
        self.transport.close()

    def _reject_request(self, error: ServiceError) -> None:
        """Send `error` unless the request already has a response, and ignore all later input."""
        self._is_ignoring_input = True
        if (cycle := self.cycle) is not None:
            cycle.disconnected = True
            cycle.message_event.set()
            if cycle.response_started and (cycle.more_body or not cycle.response_complete):
                return
        status = HTTPStatus(errors.get_http_status(error))
        body = errors.encode_error_body(error.to_dict())
        head = (
            f"HTTP/1.1 {status} {status.phrase}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
