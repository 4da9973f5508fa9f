"""Servers between the service and a store: a TCP proxy, Sentinel and PgBouncer."""

import asyncio
import socket
import subprocess
from contextlib import suppress
from threading import Thread

from tests.harness.servers import RedisServer, find_executable, find_free_port
from tests.harness.waiting import wait_until


class TcpProxy:
    """Forwards new connections to `target_port`, which can be changed."""

    def __init__(self, target_port):
        self.target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._loop, self._stop_event = asyncio.new_event_loop(), asyncio.Event()
        options = {"loop_factory": lambda: self._loop}
        self._thread = Thread(target=asyncio.run, args=[self._serve()], kwargs=options)
        self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join()

    async def _serve(self):
        server = await asyncio.start_server(self._handle_connection, sock=self._listener)
        await self._stop_event.wait()
        server.close()

    async def _handle_connection(self, client_reader, client_writer):
        with suppress(OSError, asyncio.CancelledError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self.target_port)
            await asyncio.gather(
                _forward_stream(client_reader, writer), _forward_stream(reader, client_writer)
            )
        client_writer.close()


async def _forward_stream(reader, writer):
    try:
        while data := await reader.read(1 << 20):
            writer.write(data)
    finally:
        writer.close()


class SentinelServer(RedisServer):
    """One Sentinel that monitors `primary` under the name "main"."""

    def __init__(self, directory, primary):
        self._primary = primary
        super().__init__(directory)

    def _build_arguments(self):
        config_path = self.directory / "sentinel.conf"
        config_path.write_text(
            f"sentinel monitor main 127.0.0.1 {self._primary.port} 1\n"
            "sentinel down-after-milliseconds main 1000\n"
            "sentinel failover-timeout main 3000\n"
        )
        return config_path, "--sentinel"


class PgBouncer:
    """A pool in transaction mode before `postgres`, without support for prepared statements."""

    def __init__(self, postgres):
        self.port = find_free_port()
        config_path = postgres.directory / f"pgbouncer-{self.port}.ini"
        config_path.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            # This discards a session's state, including prepared statements, on every release.
            "server_reset_query_always = 1\nserver_round_robin = 1\n"
        )
        command = [find_executable("pgbouncer"), "--quiet", config_path]
        self.process = subprocess.Popen(command, user=postgres.user)
        wait_until(lambda: is_port_open(self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
