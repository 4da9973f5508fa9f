"""A slot's observations and imports in memory, updated incrementally from SQL."""

import asyncio
import math
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, Text, bindparam, cast, func, select

from policy_core.domain.counts import Counts
from policy_core.domain.observation_sampling import downsample_observations
from policy_core.domain.observations import Observations, merge_observations
from service.runtime.clock import Clock
from service.runtime.tasks import FailureLogger, spawn_task
from service.storage.sql.database import Database
from service.storage.sql.imports import load_import_bodies, sum_encoded_counts
from service.storage.sql.observation_chunks import (
    PAGE_ROW_COUNT,
    ChunkPage,
    load_page,
    merge_chunks,
)
from service.storage.sql.schema import imports, observation_chunks

FIRST_LOAD_TIMEOUT_S = 0.5
UPDATE_TIMEOUT_S = 0.02
IDLE_POLL_INTERVAL_S = 1.0
"""For a slot without observations."""
MAX_MERGE_DELAY_S = 5.0
_MIN_MERGED_SHARE = 0.02
"""New rows are merged when they reach this share of the impressions: each merge causes a refit."""
_RELOAD_INTERVAL_S = 600.0
"""The snapshot in SQL is loaded again at this interval, since compaction drops retired ads."""

_SELECT_VERSIONS = select(
    select(func.max(observation_chunks.c.seq))
    .where(observation_chunks.c.slot_id == bindparam("slot_id"))
    .scalar_subquery(),
    select(func.aggregate_strings(imports.c.fingerprint + cast(imports.c.imported_at, Text), " "))
    .where(imports.c.slot_id == bindparam("slot_id"))
    .scalar_subquery(),
)


class TrainingData(NamedTuple):
    observations: Observations | None = None
    prior_counts: Counts | None = None


class ObservationCache:
    def __init__(
        self, database: Database, slot_id: int, clock: Clock, include_imports: bool = True
    ) -> None:
        self._database = database
        self._slot_id = slot_id
        self._clock = clock
        self._include_imports = include_imports
        self._data = self._imported = TrainingData()
        self._import_version: str | None = None
        self._live: Observations | None = None
        self._sequence = 0
        self._pending_pages: list[ChunkPage] = []
        self._is_outdated = False  # `_data` lacks a change of `_live` or of `_imported`
        self._next_poll_at = self._merged_at = self._loaded_at = -math.inf
        self._update_task: asyncio.Task[None] | None = None

    async def refresh(self, half_life_s: float | None) -> TrainingData:
        """Start an update, and return its result, or the previous one after a short timeout.

        The same objects are returned until the data changes. An SQL failure is logged, not raised.
        """
        task = self._update_task
        if (task is None or task.done()) and self._clock.get_monotonic_time() >= self._next_poll_at:
            self._update_task = spawn_task(self._run_update(half_life_s))
            if self._database.is_healthy:
                timeout_s = UPDATE_TIMEOUT_S if task else FIRST_LOAD_TIMEOUT_S
                await asyncio.wait([self._update_task], timeout=timeout_s)
        return self._data

    async def load_latest(self, half_life_s: float | None) -> TrainingData:
        """Return everything that is stored, without a timeout. Raise if SQL is unavailable."""
        while self._update_task and not self._update_task.done():
            await asyncio.wait([self._update_task])
        self._merged_at = -math.inf
        self._update_task = spawn_task(self._update(half_life_s))
        await asyncio.shield(self._update_task)
        return self._data

    async def _run_update(self, half_life_s: float | None) -> None:
        try:
            await self._update(half_life_s)
            _failure_logger.record_success()
        except Exception as error:
            _failure_logger.record_failure(error)
            self._next_poll_at = self._clock.get_monotonic_time() + IDLE_POLL_INTERVAL_S

    async def _update(self, half_life_s: float | None) -> None:
        now_s, parameters = self._clock.get_monotonic_time(), {"slot_id": self._slot_id}
        end_sequence, import_version = await self._database.run_query(
            lambda connection: connection.execute(_SELECT_VERSIONS, parameters).one()
        )
        if self._include_imports and import_version != self._import_version:
            await self._load_imports(half_life_s)
            self._import_version = import_version
        if end_sequence is None:
            self._next_poll_at = now_s + IDLE_POLL_INTERVAL_S
        elif end_sequence > self._sequence:
            await self._read_chunks(end_sequence, now_s, half_life_s)
        if self._pending_pages and self._is_merge_due(now_s):
            await asyncio.to_thread(self._merge_pending_pages, half_life_s)
            self._merged_at = now_s
        if self._is_outdated:
            self._data = await asyncio.to_thread(self._combine_sources, half_life_s)
            self._is_outdated = False

    async def _load_imports(self, half_life_s: float | None) -> None:
        counts, observations = await self._database.run_query(
            lambda connection: load_import_bodies(connection, self._slot_id)
        )
        self._imported = await asyncio.to_thread(
            lambda: TrainingData(
                _downsample(merge_chunks(None, observations, half_life_s))
                if observations
                else None,
                sum_encoded_counts(counts) if counts else None,
            )
        )
        self._is_outdated = True

    async def _read_chunks(
        self, end_sequence: int, now_s: float, half_life_s: float | None
    ) -> None:
        def load_next_page(connection: Connection) -> ChunkPage:
            self._database.begin_snapshot(connection)
            return load_page(connection, self._slot_id, self._sequence)

        if now_s >= self._loaded_at + _RELOAD_INTERVAL_S:
            self._sequence, self._loaded_at = 0, now_s
        while self._sequence < end_sequence:
            page = await self._database.run_query(load_next_page)
            if not page.bodies:
                return  # the slot was deleted
            if page.starts_at_snapshot or not self._sequence:
                self._live, self._pending_pages = None, []
            self._pending_pages.append(page)
            self._sequence = page.last_sequence
            if self._count_pending_rows() >= PAGE_ROW_COUNT:
                await asyncio.to_thread(self._merge_pending_pages, half_life_s)

    def _count_pending_rows(self) -> int:
        return sum(page.row_count for page in self._pending_pages)

    def _is_merge_due(self, now_s: float) -> bool:
        return (
            self._live is None
            or now_s >= self._merged_at + MAX_MERGE_DELAY_S
            or self._count_pending_rows() >= _MIN_MERGED_SHARE * float(self._live.impressions.sum())
        )

    def _merge_pending_pages(self, half_life_s: float | None) -> None:
        bodies = [body for page in self._pending_pages for body in page.bodies]
        self._live = _downsample(merge_chunks(self._live, bodies, half_life_s), self._sequence)
        self._pending_pages, self._is_outdated = [], True

    def _combine_sources(self, half_life_s: float | None) -> TrainingData:
        live, (imported, prior_counts) = self._live, self._imported
        if live and imported:
            merged = merge_observations([live, imported], half_life_s)
            return TrainingData(_downsample(merged, self._sequence), prior_counts)
        return TrainingData(live or imported or None, prior_counts)


_failure_logger = FailureLogger("loading observations")


def _downsample(observations: Observations, seed: int = 0) -> Observations:
    return downsample_observations(observations, np.random.default_rng([seed, len(observations)]))
