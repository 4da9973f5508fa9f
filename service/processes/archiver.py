"""The process that archives decisions to SQL, and runs the other jobs that requests must not await.

Each job has its own thread and event loop, and can be killed safely at any point.
"""

import asyncio
import gc
import os
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import partial
from threading import Thread
from typing import Any

import numpy as np

from service.config import Config
from service.domain.decision import MIN_RETENTION_MS
from service.processes.child import ReadyCallback
from service.reporting.reporter import Reporter
from service.runtime.clock import Clock
from service.runtime.tasks import run_periodically
from service.serving.retired_counters import merge_retired_counters
from service.serving.slot_registry import SlotRegistry
from service.storage.archive import Archive
from service.storage.factory import open_redis_client, open_store
from service.storage.sql import cleanup
from service.storage.sql.database import Database
from service.storage.sql.decisions import DecisionRepository
from service.storage.sql.observation_chunks import compact_observations

ARCHIVE_INTERVAL_S = 0.2
REPORT_INTERVAL_S = 1.0
COMPACTION_INTERVAL_S = 5.0
CLEANUP_INTERVAL_S = 60.0
_GC_THRESHOLD = 200_000
"""Above the object count of a batch, so that reference counting frees it before any collection."""
_SECONDS_PER_DAY = 86_400


def run_archiver(on_ready: ReadyCallback, config: Config) -> None:
    def run_job(job: Callable[[Config, Clock], Coroutine[Any, Any, None]]) -> None:
        asyncio.run(job(config, Clock()))

    os.nice(5)  # Redis and the workers have priority on a shared core
    configure_garbage_collector()
    for job in (_run_archive_job, _run_compaction_job, _run_cleanup_job):
        Thread(target=run_job, args=[job], daemon=True).start()
    on_ready()
    run_job(_run_report_job)


def configure_garbage_collector() -> None:
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)


async def drain_archive(config: Config) -> None:
    """Archive every commit that is pending in Redis."""
    if redis_client := open_redis_client(config):
        try:
            with closing(Database(config.database_url)) as database:
                archive = Archive(database, redis_client, Clock())
                while await archive.archive_batch():
                    pass
        finally:
            await redis_client.close()


async def _run_archive_job(config: Config, clock: Clock) -> None:
    if redis_client := open_redis_client(config):
        archive = Archive(Database(config.database_url), redis_client, clock)
        archive_batch = partial(archive.archive_batch, wait=False)
        await run_periodically("archiving", archive_batch, ARCHIVE_INTERVAL_S)


async def _run_report_job(config: Config, clock: Clock) -> None:
    database = Database(config.database_url)
    slot_registry = SlotRegistry(database, clock)
    reporter = Reporter(open_store(config, database), database, slot_registry, clock)

    async def refresh_reports() -> None:
        await slot_registry.refresh()
        await reporter.refresh_stale_reports()

    await run_periodically("reporting", refresh_reports, REPORT_INTERVAL_S)


async def _run_compaction_job(config: Config, clock: Clock) -> None:
    database, rng = Database(config.database_url), np.random.default_rng()

    async def compact_all_slots() -> None:
        compact_observations(database, rng)

    await run_periodically("compacting observations", compact_all_slots, COMPACTION_INTERVAL_S)


async def _run_cleanup_job(config: Config, clock: Clock) -> None:
    database, redis_client = Database(config.database_url), open_redis_client(config)
    store = open_store(config, database)

    async def delete_expired_data() -> None:
        cleanup.purge_deleted_slots(database)
        if redis_client:
            await Archive(database, redis_client, clock).purge_deleted_slots()
        if config.retention_days is not None:
            # A decision that a worker's buffer or the stream could still insert must not be pruned.
            max_delay_s = await store.get_archive_lag_s() + MIN_RETENTION_MS / 1000
            cutoff_s = clock.get_time() - max_delay_s - config.retention_days * _SECONDS_PER_DAY
            DecisionRepository(database).prune_expired(int(cutoff_s * 1000))
        await merge_retired_counters(database, store, clock)

    await run_periodically("cleanup", delete_expired_data, CLEANUP_INTERVAL_S)
