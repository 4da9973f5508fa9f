"""Runs every process of the service on one core, and the load and the stores on another."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tests.harness.servers import PostgresServer, RedisServer, find_executable, find_free_port
from tests.harness.service import ServiceProcess, StoreLocations

_WRK_SCRIPT = Path(__file__).parent / "wrk/post.lua"
SERVICE_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
CONNECTION_COUNT = 64


class LoadResult(NamedTuple):
    request_count: int
    requests_per_s: float


class Testbed(NamedTuple):
    service: Any
    redis: Any

    def create_slot(
        self, name: str = "home", ad_count: int = 100, max_size: int = 6, **settings: Any
    ) -> list[str]:
        """Create a slot and return its ad names."""
        ads = [f"ad{index}" for index in range(ad_count)]
        self.service.put_slot(name, ads=ads, max_size=max_size, **settings)
        return ads

    def get_pids(self) -> dict[str, int]:
        """Return the process ids of the service and of Redis, by name."""
        pids = {"supervisor": self.service.process.pid, **self.service.child_pids}
        return pids | ({"redis": self.redis.process.pid} if self.redis else {})


def run_wrk(
    url: str,
    bodies: Iterable[object],
    duration_s: int,
    *,
    send_once: bool = False,
    connection_count: int = CONNECTION_COUNT,
    response_path: Path | None = None,
) -> LoadResult:
    """Post `bodies` cyclically or, with `send_once`, once each. Exit if any request fails."""
    with TemporaryDirectory() as directory:
        body_path = Path(directory, "bodies")
        with body_path.open("w") as file:
            file.writelines(json.dumps(body) + "\n" for body in bodies)
        command = [find_executable("wrk"), "-t1", f"-c{connection_count}", f"-d{duration_s}s"]
        command += ["--timeout=10s", "-s", _WRK_SCRIPT, url, "--", body_path]
        command += ["once" if send_once else "cycle"]
        command += [response_path] if response_path else []
        output = subprocess.check_output(command, text=True)
    request_count, elapsed_us, error_count = map(int, output.partition("RESULT")[2].split())
    if error_count:
        raise SystemExit(f"{error_count} requests to {url} failed:\n{output}")
    return LoadResult(request_count, request_count / elapsed_us * 1e6)


@contextmanager
def start_testbed(stores: str) -> Iterator[Testbed]:
    """Run the service on empty `stores`: `sqlite`, `redis+sqlite` or `redis+postgresql`."""
    os.sched_setaffinity(0, [LOAD_CORE])
    with ExitStack() as stack:
        directory, redis, database_url = Path(stack.enter_context(TemporaryDirectory())), None, None
        if "redis" in stores:
            redis = RedisServer(directory / "redis")
            stack.callback(redis.kill)
        if "postgresql" in stores:
            postgres = PostgresServer(durable=True)
            stack.callback(postgres.remove)
            database_url = postgres.create_database()
        locations = StoreLocations(directory / "data", redis and redis.url, database_url)
        with _use_service_core():
            service = ServiceProcess(locations)
        stack.callback(service.kill)
        yield Testbed(service, redis)


@contextmanager
def start_empty_route() -> Iterator[tuple[str, int]]:
    """Run the baseline on the service's core. Yield its URL and its process id."""
    port = find_free_port()
    command = [sys.executable, "-m", "benchmarks.empty_route", str(port)]
    with _use_service_core():
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
    with server:
        try:
            assert server.stdout
            server.stdout.readline()
            yield f"http://127.0.0.1:{port}/select", server.pid
        finally:
            server.kill()


@contextmanager
def _use_service_core() -> Iterator[None]:
    """Processes that start in this block inherit SERVICE_CORE, and later ones LOAD_CORE."""
    os.sched_setaffinity(0, [SERVICE_CORE])
    try:
        yield
    finally:
        os.sched_setaffinity(0, [LOAD_CORE])
