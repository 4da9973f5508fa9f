"""The socket that all workers share."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from service.domain.errors import UserError

_BACKLOG = 2048


def create_listener(host: str, port: int) -> socket.socket:
    """Return a bound socket. It refuses connections until `start_listening` is called."""
    is_ipv6 = ":" in host
    with _translate_errors(host, port):
        listener = socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if is_ipv6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.bind((host, port))
    return listener


def start_listening(listener: socket.socket) -> None:
    with _translate_errors(*listener.getsockname()[:2]):
        listener.listen(_BACKLOG)


def recreate_listener(listener: socket.socket) -> socket.socket:
    """Reset the queued connections, and bind the address again. No child may hold `listener`."""
    host, port = listener.getsockname()[:2]
    listener.close()
    return create_listener(host, port)


def format_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _translate_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise UserError(f"cannot listen on {host}, port {port}: {reason}") from None
