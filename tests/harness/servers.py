"""Redis, Redis Cluster and PostgreSQL on free loopback ports."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.harness.waiting import wait_until

PROJECT_ROOT = Path(__file__).parents[2]
REDIS_SERVER = os.environ.get("REDIS_SERVER", "redis-server")
"""The program under test: redis-server or valkey-server."""


def find_executable(*names):
    """Return the path of the first installed program. A missing one fails the test; no skip."""
    postgres_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    tool_directories = sorted((PROJECT_ROOT / ".tools").glob("*/bin"))  # Redis before Valkey
    directories = [*tool_directories, os.environ["PATH"], "/usr/sbin", *postgres_directories]
    search_path = os.pathsep.join(map(str, directories))
    for name in names:
        if executable := shutil.which(name, path=search_path):
            return executable
    raise RuntimeError(f"{names[0]} is not installed: run `make servers`")


def find_free_port():
    """Return an unused port below the ephemeral range, so no outgoing connection can take it."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


class RedisServer:
    def __init__(self, directory, *options, password=None):
        self.directory, self.port, self.options = Path(directory), find_free_port(), options
        self.directory.mkdir(parents=True, exist_ok=True)
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        if password:
            self.options += ("--requirepass", password)
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0))
        self.start()

    def start(self):
        command = [find_executable(REDIS_SERVER), *self._build_arguments()]
        command += ["--bind", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        wait_until(self._is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def wait_for_replica(self, replica):
        """Wait until `replica` has applied every write so far."""
        wait_until(lambda: replica.client.info("replication").get("master_link_status") == "up")
        offset = self.client.info("replication")["master_repl_offset"]
        wait_until(lambda: replica.client.info("replication")["master_repl_offset"] >= offset)

    def _build_arguments(self):
        persistence = "--save", "", "--appendonly", "yes", "--repl-diskless-sync-delay", "0"
        return *persistence, *self.options

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"redis-server exited with code {self.process.returncode}")
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


class RedisCluster:
    """A cluster of three primaries."""

    def __init__(self, directory, slot_bounds=(0, 5461, 10922, 16384)):
        self.directory, self.nodes, self._bus_ports = directory, [], []
        for start, stop in pairwise(slot_bounds):
            self.add_node().client.execute_command("CLUSTER", "ADDSLOTSRANGE", start, stop - 1)
        self.url = self.nodes[0].url
        wait_until(self._is_ready)

    def add_node(self):
        """Start a node without hash slots, and join it to the cluster."""
        bus_port = str(find_free_port())
        options = "--cluster-enabled", "yes", "--cluster-port", bus_port
        node = RedisServer(self.directory / bus_port, *options)
        node.id = node.client.execute_command("CLUSTER", "MYID").decode()
        for peer, peer_bus_port in zip(self.nodes, self._bus_ports, strict=True):
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", peer.port, peer_bus_port)
        self.nodes.append(node)
        self._bus_ports.append(bus_port)
        return node

    def find_node(self, key):
        """Return the first node that stores `key`."""
        return next(node for node in self.nodes if node.client.keys(key))

    def flush_all(self):
        for node in self.nodes:
            node.client.flushall()

    def kill(self):
        for node in self.nodes:
            node.kill()

    def _is_ready(self):
        return all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in self.nodes)


class PostgresServer:
    def __init__(self, *, durable=False):
        # PostgreSQL does not run as root, and another user cannot access pytest's directories.
        self.user = "nobody" if os.geteuid() == 0 else None
        self.directory = Path(tempfile.mkdtemp(prefix="sortucb-pg-"))
        self.port = find_free_port()
        if self.user:
            shutil.chown(self.directory, self.user)
        self.options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={durable}"
        self._run_tool("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()

    def start(self):
        self._run_tool("pg_ctl", "start", "-w", "-l", self.directory / "log", "-o", self.options)

    def crash(self):
        self._run_tool("pg_ctl", "stop", "-w", "-m", "immediate")

    def remove(self):
        if (self.directory / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.directory)

    def create_database(self, options=""):
        """Create an empty database with the `options` of CREATE DATABASE, and return its URL."""
        name = f"d{secrets.token_hex(6)}"
        self._execute_sql(f"CREATE DATABASE {name} {options}")
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def drop_database(self, url):
        self._execute_sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute_sql(self, statement):
        url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(statement)

    def _run_tool(self, name, *arguments):
        command = [find_executable(name), *arguments, "-D", self.directory / "data"]
        result = subprocess.run(
            command, user=self.user, cwd=self.directory, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
