from unittest.mock import Mock, call

import pytest

from service.api.response_transport import ResponseTransport

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"


@pytest.fixture
def transport():
    return Mock(is_closing=lambda: False)


def test_head_and_first_chunk_share_one_write(transport):
    buffered = ResponseTransport(transport)
    for data in (HEAD, b"first", b"second"):
        buffered.write(data)
    buffered.flush()
    assert transport.mock_calls == [call.write(HEAD + b"first"), call.write(b"second")]


def test_head_without_body_is_written_before_close(transport):
    buffered = ResponseTransport(transport)
    buffered.write(HEAD)
    buffered.close()
    assert transport.mock_calls == [call.write(HEAD), call.close()]


def test_informational_response_is_not_buffered(transport):
    ResponseTransport(transport).write(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert transport.mock_calls == [call.write(b"HTTP/1.1 100 Continue\r\n\r\n")]
