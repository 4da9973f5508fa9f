"""`sortucb` commands as subprocesses."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import NullPool, create_engine, text

from service.storage.sql.url import resolve_database_url
from tests.harness.waiting import wait_until

SORTUCB_EXECUTABLE = str(Path(sys.executable).with_name("sortucb"))


def build_environment(**variables):
    """Return os.environ plus `variables`, without settings that name a developer's own stores."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("SORTUCB_")
    }
    return inherited | variables


def run_sortucb(*arguments, cwd=None, **variables):
    """Run a command to completion. `variables` are environment variables."""
    command, env = [SORTUCB_EXECUTABLE, *map(str, arguments)], build_environment(**variables)
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, timeout=200)


def build_slot_path(name):
    return f"/slots/{quote(name, safe='')}"


@dataclass(frozen=True)
class StoreLocations:
    data_dir: Path
    redis_url: str | None = None
    database_url: str | None = None

    @property
    def sql_url(self):
        return resolve_database_url(self.database_url, self.data_dir)

    @property
    def sql_options(self):
        if self.database_url:
            return ["--database-url", self.database_url]
        return ["--data-dir", str(self.data_dir)]

    @property
    def options(self):
        return self.sql_options + (["--redis-url", self.redis_url] if self.redis_url else [])

    def execute_sql(self, query, **parameters):
        with create_engine(self.sql_url, poolclass=NullPool).begin() as connection:
            result = connection.execute(text(query), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None


class ServiceProcess:
    """`sortucb serve`. `variables` are environment variables; `http` sends the admin key if set."""

    def __init__(
        self, stores, *options, workers=1, port=0, command=(SORTUCB_EXECUTABLE,), **variables
    ):
        self.stores, self.environment_variables, self.port = stores, variables, port
        self._command = [*command, "serve", *stores.options, "--workers", str(workers), *options]
        self._directory = tempfile.TemporaryDirectory(prefix="sortucb-test-")
        self._log_path = Path(self._directory.name, "log")
        self.start()

    def start(self):
        """Start the service, or restart it on the same port."""
        with self._log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                [*self._command, "--port", str(self.port)],
                stdout=log_file,
                stderr=log_file,
                cwd=self._directory.name,
                env=build_environment(TMPDIR=self._directory.name, **self.environment_variables),
                process_group=0,
            )
        self.port = int(wait_until(self._find_logged_port))
        self.url = f"http://127.0.0.1:{self.port}"
        admin_key = self.environment_variables.get("SORTUCB_ADMIN_KEY")
        headers = {"authorization": f"Bearer {admin_key}"} if admin_key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def child_pids(self):
        """The latest process id of each child, by name."""
        return {
            name: int(pid) for name, pid in re.findall(r"(\S+) started as process (\d+)", self.log)
        }

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        self.http.close()
        self.final_log = self.log
        print(self.final_log)
        self._directory.cleanup()

    def put_slot(self, slot, **definition):
        return self.http.put(build_slot_path(slot), json=definition).raise_for_status().json()

    def select(self, slot, **fields):
        return self.http.post("/select", json={"slot": slot, **fields}).raise_for_status().json()

    def send_feedback(self, selection, **fields):
        """Return the HTTP response, retrying after a 503 as a client should."""
        body = {"decision_id": selection["decision_id"], **fields}
        return self._request_with_retries("POST", "/feedback", json=body)

    def get_stats(self, slot):
        path = f"{build_slot_path(slot)}/stats"
        return self._request_with_retries("GET", path).raise_for_status().json()

    def get_metrics(self):
        """Key samples by name and labels, slot first: `metrics["sortucb_phase", "home", "ucb"]`."""
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        return {
            (
                sample.name,
                *map(sample.labels.get, sorted(sample.labels, key="slot".__ne__)),
            ): sample.value
            for family in families
            for sample in family.samples
        }

    def assert_redis_health(self, *, is_writable):
        """Assert that `/readyz`, `/metrics` and the dashboard agree, and that `/healthz` is 200."""
        assert self.http.get("/healthz").status_code == 200
        assert self.http.get("/readyz").status_code == (200 if is_writable else 503)
        assert self.get_metrics()["sortucb_store_up", "redis"] == is_writable
        assert self.http.get("/dashboard/overview").json()["stores"]["redis"] is is_writable

    def wait_for_archive(self):
        """Wait until SQL holds every decision and all feedback."""

        def is_archived():
            metrics = self.get_metrics()
            lag_s = metrics.get(("sortucb_archive_lag_seconds",))
            return (metrics["sortucb_buffered_decisions",], lag_s) == (0, 0)

        wait_until(is_archived)

    def _request_with_retries(self, method, path, **options):
        def send_request():
            response = self.http.request(method, path, **options)
            assert response.status_code != 503, response.text
            return response

        return wait_until(send_request)

    def _find_logged_port(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"sortucb exited:\n{self.log}")
        match = re.search(r"serving http://\S+:(\d+)", self.log)
        return match and match[1]
