"""The duration of commands and requests on a short decision history and on a long one."""

import subprocess
import time
import timeit
from collections.abc import Callable
from functools import partial
from math import ceil
from statistics import median
from typing import Annotated, Any

import typer

from benchmarks.testbed import Testbed, run_wrk, start_testbed
from service.storage.sql.schema import decisions
from tests.harness.service import SORTUCB_EXECUTABLE, build_environment

DAY_MS = 86_400_000


def replicate_history(testbed: Testbed, day_count: int) -> None:
    """Copy the history to earlier days, for `day_count` in total, with counters and snapshots."""
    execute_sql = testbed.service.stores.execute_sql
    [(first_id,)] = execute_sql("SELECT min(id) FROM decisions")
    for day in range(1, day_count):
        expressions = {column.name: f'"{column.name}"' for column in decisions.columns}
        expressions["id"] = f"id - {day << 32}"
        expressions |= {name: f"{name} - {day * DAY_MS}" for name in ("served_at", "expires_at")}
        columns = ", ".join(expressions.values())
        execute_sql(f"INSERT INTO decisions SELECT {columns} FROM decisions WHERE id >= {first_id}")
    execute_sql(f"UPDATE counters SET value = value * {day_count}")
    execute_sql(
        """WITH RECURSIVE steps(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM steps WHERE n < :steps)
        INSERT INTO snapshots SELECT 1, :now - n * 900000, 0, 0, 0, 0, NULL, NULL, NULL
        FROM steps""",
        steps=96 * day_count,
        now=int(time.time() * 1000),
    )


def run_command(*arguments: Any) -> None:
    command = [SORTUCB_EXECUTABLE, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=build_environment())


def print_durations(testbed: Testbed, decision_count: int) -> None:
    service, stores = testbed.service, testbed.service.stores
    export_arguments = "--slot", "home", stores.data_dir / "history.parquet", *stores.sql_options

    def fetch_path(path: str) -> None:
        service.http.get(path).raise_for_status()

    def print_duration(name: str, action: Callable[[], object], repeat_count: int = 1) -> None:
        duration_s = median(timeit.repeat(action, number=1, repeat=repeat_count))
        print(f"{decision_count:>12,} decisions  {name:<28}{duration_s:>9.3f} s", flush=True)

    print_duration("sortucb --help", partial(run_command, "--help"))
    print_duration("rebuild", partial(run_command, "rebuild", *stores.options))
    print_duration("startup", service.start)
    paths = "/slots/home/stats", "/metrics", "/dashboard/overview", "/dashboard/slot?name=home"
    for path in paths:
        print_duration(path, partial(fetch_path, path), repeat_count=9)
    service.stop()
    print_duration("export", partial(run_command, "export", *export_arguments))


def main(
    stored: Annotated[int, typer.Option(help="Decisions in the long history.")] = 10_000_000,
) -> None:
    with start_testbed("redis+sqlite") as testbed:
        testbed.create_slot(feedback_window_s=1)
        run_wrk(f"{testbed.service.url}/select", [{"slot": "home"}], 5)
        testbed.service.wait_for_archive()
        initial_count = testbed.service.get_stats("home")["decisions"]
        testbed.service.stop()
        print_durations(testbed, initial_count)
        day_count = ceil(stored / initial_count)
        replicate_history(testbed, day_count)
        print_durations(testbed, initial_count * day_count)


if __name__ == "__main__":
    typer.run(main)
