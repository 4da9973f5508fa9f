"""HTTP framing on real sockets: upgrade offers, header limits and read timeouts."""

import asyncio
import json
import socket
import subprocess
from http.client import HTTPResponse

import pytest
import uvicorn
from starlette.responses import JSONResponse

from service.api.protocol import HttpProtocol
from tests.harness.servers import find_executable

SELECT_BODY = b'{"slot":"home"}'
H2C_HEADERS = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"


def build_head(headers=b"", content_type=b"application/json"):
    head = b"POST /select HTTP/1.1\r\nhost: localhost\r\ncontent-type: %s\r\n" % content_type
    return head + b"content-length: %d\r\n%s\r\n" % (len(SELECT_BODY), headers)


def send_request(connection, request):
    connection.sendall(request)
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


@pytest.fixture
def connection(service):
    service.put_slot("home", ads=["a"], max_size=1)
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        yield connection


def test_h2c_offer_keeps_its_body_and_connection(service, connection):
    for _ in range(2):
        status, page = send_request(connection, build_head(H2C_HEADERS) + SELECT_BODY)
        assert (status, page["ads"]) == (200, ["a"])
    assert "pgrade" not in service.log


def test_curl_with_http2_selects_a_page(service, connection):
    command = [find_executable("curl"), "-sf", "--noproxy", "*", "--http2", "--json", SELECT_BODY]
    assert json.loads(subprocess.check_output([*command, f"{service.url}/select"]))["ads"] == ["a"]


@pytest.mark.parametrize(
    "headers",
    [
        b"x: %s\r\n" % (b"a" * 16 * 1024),
        b"x: %s\r\n" % (b"a" * 2**25),
        b"x: a\r\n" * 98,
        b"x: a\r\n" * 2**21,
        b"x: %s\r\n" % (b"a" * 8 * 1024) * 8,
    ],
    ids=["long line", "32 MiB line", "101 lines", "12 MiB of lines", "over 64 KiB"],
)
def test_headers_above_a_limit_return_431(connection, headers):
    status, content = send_request(connection, build_head(headers) + SELECT_BODY)
    assert (status, content["error"]["code"]) == (431, "headers_too_large")
    assert connection.recv(1) == b""


def test_headers_at_the_limits_are_accepted(connection):
    headers = b"x: %s\r\n" % (b"a" * 16_000) * 4 + b"x: a\r\n" * 93
    assert send_request(connection, build_head(headers) + SELECT_BODY)[0] == 200


def test_invalid_framing_returns_a_json_error(connection):
    status, content = send_request(connection, build_head(b"content-length: 1\r\n"))
    assert (status, content["error"]["code"]) == (400, "malformed_http")


class ShortTimeoutProtocol(HttpProtocol):
    read_timeout_s = 0.05


async def respond_after_read_timeout(scope, receive, send):
    """Reject text bodies without reading them. Otherwise respond later than the read timeout."""
    if (b"content-type", b"text/plain") in scope["headers"]:
        return await JSONResponse({}, 415)(scope, receive, send)
    while (await receive()).get("more_body"):
        pass
    await asyncio.sleep(2 * ShortTimeoutProtocol.read_timeout_s)
    return await JSONResponse({})(scope, receive, send)


@pytest.fixture
async def streams():
    """A connection with the short read timeout. The keep-alive timeout is never reached."""
    config = uvicorn.Config(respond_after_read_timeout, ws="none", timeout_keep_alive=3600)
    state = uvicorn.server.ServerState()
    client_socket, server_socket = socket.socketpair()
    streams = await asyncio.open_connection(sock=client_socket)
    await asyncio.get_running_loop().connect_accepted_socket(
        lambda: ShortTimeoutProtocol(config, state, {}), server_socket
    )
    yield streams
    streams[1].close()


@pytest.mark.parametrize(
    "partial_request", [b"", build_head()[:20], build_head() + b"{"], ids=["idle", "head", "body"]
)
async def test_incomplete_first_request_returns_408(streams, partial_request):
    reader, writer = streams
    writer.write(partial_request)
    response = await reader.read()
    assert response.startswith(b"HTTP/1.1 408")
    assert b"request_timeout" in response


async def test_read_timeout_excludes_processing_and_restarts_for_the_next_request(streams):
    reader, writer = streams
    writer.write(build_head() + SELECT_BODY)
    assert (await reader.readuntil(b"{}")).startswith(b"HTTP/1.1 200")
    writer.write(build_head()[:20])
    assert (await reader.read()).startswith(b"HTTP/1.1 408")


async def test_incomplete_body_of_a_rejected_request_closes_without_a_second_response(streams):
    reader, writer = streams
    writer.write(build_head(content_type=b"text/plain") + b"{")
    response = await reader.read()
    assert response.startswith(b"HTTP/1.1 415")
    assert response.count(b"HTTP/1.1") == 1


async def test_pipelined_requests_are_served_up_to_the_limit(streams):
    reader, writer = streams
    request = build_head() + SELECT_BODY
    writer.write(request * 2)
    assert b"connection: close" not in await reader.readuntil(b"{}")
    writer.write(request * 1000)  # arrives while the second response is pending
    response = await reader.read()
    assert response.startswith(b"HTTP/1.1 200")
    assert response.count(b"HTTP/1.1") == 1
