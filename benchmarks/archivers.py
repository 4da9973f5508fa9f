"""One archiver, and then two, drain equal backlogs from Redis Cluster into PostgreSQL.

Also reports each component's CPU time and bytes per decision.
Usage: python -m benchmarks.archivers [--decisions N] [--slots N] [--workload NAME]
"""

import argparse
import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import batched
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import scipy.sparse  # noqa: F401  (the archiver would import it during the measurement)
from sqlalchemy import Connection

from benchmarks.history_writes import WORKLOADS, build_decision, define_slot
from service.config import Config
from service.processes.archiver import configure_garbage_collector
from service.processes.bootstrap import prepare_stores
from service.runtime.clock import Clock
from service.storage.archive import Archive
from service.storage.factory import open_redis_client, open_store
from service.storage.sql.database import Database
from service.storage.sql.decisions import WRITE_LOCK
from tests.harness.servers import PostgresServer, RedisCluster
from tests.harness.service import StoreLocations

COMMIT_SIZE = 16
PAGE_AD_COUNT = 20
"""Each page has three of this many ads, so that a batch changes many counters."""


class DrainResult(NamedTuple):
    started_at: float
    ended_at: float
    cpu_s: float
    write_lock_s: float


class TimedDatabase(Database):
    write_lock_s = 0.0

    @contextmanager
    def open_transaction(
        self, lock_name: str | None = None, partition: int | None = None
    ) -> Iterator[Connection]:
        with super().open_transaction(lock_name, partition) as connection:
            acquired_at = time.monotonic()
            yield connection
            self.write_lock_s += (time.monotonic() - acquired_at) * (lock_name == WRITE_LOCK)


async def fill_streams(config: Config, arguments: argparse.Namespace) -> None:
    with closing(Database(config.database_url)) as database:
        store, rng = open_store(config, database), Random(0)
        slots = [await define_slot(database, str(index)) for index in range(arguments.slots)]
        for partition in range(store.partition_count):
            local_slots = [slot for slot in slots if slot.id % store.partition_count == partition]
            decisions = (
                build_decision(rng, rng.choice(local_slots), arguments.workload, PAGE_AD_COUNT)
                for _ in range(arguments.decisions * len(local_slots) // len(slots))
            )
            for batch in batched(decisions, COMMIT_SIZE, strict=False):
                await store.commit_changes(partition, [(None, decision) for decision in batch])
        await store.close()


def drain_streams(config: Config, start_at: float) -> DrainResult:
    async def drain() -> DrainResult:
        database, redis_client = TimedDatabase(config.database_url), open_redis_client(config)
        assert redis_client
        archive = Archive(database, redis_client, Clock())
        await redis_client.preload_scripts()
        await asyncio.sleep(start_at - time.monotonic())
        started_at, start_cpu_s = time.monotonic(), time.process_time()
        while await archive.archive_batch(wait=False):
            pass
        cpu_s = time.process_time() - start_cpu_s
        await redis_client.close()
        database.close()
        return DrainResult(started_at, time.monotonic(), cpu_s, database.write_lock_s)

    configure_garbage_collector()
    return asyncio.run(drain())


def read_usage(cluster: Any, postgres: Any, stores: Any) -> list[float]:
    """Return Redis's CPU seconds and bytes, and then PostgreSQL's."""
    [(sql_bytes,)] = stores.execute_sql("SELECT pg_database_size(current_database())")
    infos = [node.client.info() for node in cluster.nodes]
    server = psutil.Process(
        int((postgres.directory / "data/postmaster.pid").read_text().split()[0])
    )
    time.sleep(0.5)  # until the closed connections' processes have exited
    return [
        sum(info["used_cpu_user"] + info["used_cpu_sys"] for info in infos),
        sum(info["used_memory"] - info["mem_not_counted_for_evict"] for info in infos),
        sum(sum(process.cpu_times()[:4]) for process in [server, *server.children()]),
        sql_bytes,
    ]


def measure_drain(
    cluster: Any, postgres: Any, archiver_count: int, arguments: argparse.Namespace
) -> None:
    cluster.flush_all()
    stores: Any = StoreLocations(Path(), cluster.url, postgres.create_database())
    config = asyncio.run(prepare_stores(Config(stores.sql_url, cluster.url)))
    empty_usage = read_usage(cluster, postgres, stores)
    asyncio.run(fill_streams(config, arguments))
    filled_usage = read_usage(cluster, postgres, stores)
    with ProcessPoolExecutor(archiver_count) as pool:
        list(pool.map(time.sleep, [1] * archiver_count))  # starts the processes
        start_times = [time.monotonic() + 1] * archiver_count
        results = list(pool.map(drain_streams, [config] * archiver_count, start_times))
    usage = read_usage(cluster, postgres, stores)
    [(row_count,)] = stores.execute_sql("SELECT count(*) FROM decisions")
    assert row_count > arguments.decisions - 16  # each partition's share is rounded down
    started_at, ended_at, cpu_s, write_lock_s = zip(*results, strict=True)
    elapsed_s, to_microseconds = max(ended_at) - min(started_at), 1e6 / row_count
    print(
        f"{archiver_count} archivers: {row_count / elapsed_s:.0f} decisions per second, "
        f"{sum(write_lock_s) / elapsed_s:.2f} write transactions open on average. Per decision: "
        f"archiver {sum(cpu_s) * to_microseconds:.1f} µs, "
        f"PostgreSQL {(usage[2] - filled_usage[2]) * to_microseconds:.1f} µs "
        f"and {(usage[3] - filled_usage[3]) / row_count:.0f} bytes, "
        f"Redis {(usage[0] - empty_usage[0]) * to_microseconds:.1f} µs "
        f"and {(usage[1] - empty_usage[1]) / row_count:.0f} bytes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=160_000)
    parser.add_argument("--slots", type=int, default=16)
    parser.add_argument("--workload", choices=WORKLOADS, default="plain")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        cluster = RedisCluster(Path(stack.enter_context(TemporaryDirectory())))
        stack.callback(cluster.kill)
        postgres = PostgresServer(durable=True)
        stack.callback(postgres.remove)
        for archiver_count in (1, 2):
            measure_drain(cluster, postgres, archiver_count, arguments)


if __name__ == "__main__":
    main()
