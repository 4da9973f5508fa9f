"""An open-loop load generator. wrk is closed-loop: it sends less while the server is slow."""

import json
import re
import select
import socket
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import cycle
from time import perf_counter

import numpy as np

from policy_core.numeric.arrays import Floats

_CONNECTION_COUNT = 256
_RESPONSE_TIMEOUT_S = 10.0
_RESPONSE_HEAD = re.compile(rb"HTTP/1.1 (\d+).*?content-length: (\d+).*?\r\n\r\n", re.DOTALL)


def measure_latencies_ms(
    port: int, bodies: Iterable[object], requests_per_s: float, duration_s: float
) -> Floats:  # [requests]
    """Post `bodies` to `/select` at equal intervals. A latency starts at the scheduled time."""
    requests = cycle([_encode_request(body) for body in bodies])
    request_count, sent_count = int(requests_per_s * duration_s), 0
    latencies_s: list[float] = []
    in_flight: dict[socket.socket, tuple[float, bytearray]] = {}  # scheduled time, response
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(_CONNECTION_COUNT)
        ]
        start_time = perf_counter() + 0.2  # the server accepts the connections meanwhile
        while len(latencies_s) < request_count:
            scheduled_at = start_time + sent_count / requests_per_s
            can_send = sent_count < request_count and bool(idle)
            timeout_s = scheduled_at - perf_counter() if can_send else _RESPONSE_TIMEOUT_S
            readable, _, _ = select.select(list(in_flight), [], [], max(timeout_s, 0))
            if not (readable or can_send):
                raise SystemExit(f"no response within {_RESPONSE_TIMEOUT_S:g} s")
            for connection in readable:
                if _receive_response(connection, in_flight[connection][1]):
                    latencies_s.append(perf_counter() - in_flight.pop(connection)[0])
                    idle.append(connection)
            if can_send and perf_counter() >= scheduled_at:
                connection = idle.pop()
                connection.sendall(next(requests))
                in_flight[connection] = scheduled_at, bytearray()
                sent_count += 1
    return np.array(latencies_s) * 1000


def _encode_request(body: object) -> bytes:
    content = json.dumps(body).encode()
    head = b"POST /select HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    return head + b"content-length: %d\r\n\r\n%s" % (len(content), content)


def _receive_response(connection: socket.socket, response: bytearray) -> bool:
    """Append the available bytes to `response`, and return whether it is complete."""
    chunk = connection.recv(65_536)
    response += chunk
    head = _RESPONSE_HEAD.match(response)
    if not chunk or (head and head[1] != b"200"):
        raise SystemExit(f"a request failed: {bytes(response)!r}")
    return head is not None and len(response) >= head.end() + int(head[2])
