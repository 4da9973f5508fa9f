"""Keeps each slot's report up to date. Reports are stored in SQL, so that all workers agree."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from service.domain.counter_snapshot import CounterSnapshot
from service.domain.errors import StoreUnavailableError
from service.domain.slot import Slot, SlotEntry
from service.reporting.documents import ReportDetails, ReportSummary, parse_details, parse_summary
from service.reporting.model_cache import REPORT_DUTY_CYCLE, ModelCache
from service.reporting.report_builder import (
    build_metric_snapshot,
    build_report,
    list_totals,
    load_regret_state,
)
from service.reporting.report_inputs import ReportInputLoader, ReportInputs
from service.runtime.clock import Clock
from service.serving.counter_cache import CounterCache
from service.serving.slot_registry import SlotRegistry
from service.storage.base import Store
from service.storage.sql.database import Database
from service.storage.sql.documents import DocumentRepository

FAILED_REPORT_RETRY_S = 60.0
_SCAN_DUTY_CYCLE = 0.2
"""The target fraction of time spent on finding the stale reports."""
_MAX_COUNTER_CACHES = 32
_ARCHIVE_TIMEOUT_S, _ARCHIVE_POLL_INTERVAL_S = 1.0, 0.02

logger = logging.getLogger(__name__)


class SlotCounters(NamedTuple):
    slot: Slot
    snapshot: CounterSnapshot
    """The exact counters at the time of the call, with ad indices in their keys."""
    is_archived: bool
    """Whether SQL holds everything that `snapshot` counts."""


class CurrentReport(NamedTuple):
    """May lag the counters under load, because refreshes are limited by REPORT_DUTY_CYCLE."""

    summary: ReportSummary
    details: ReportDetails


class Reporter:
    """Serves reports, and recomputes and stores those that are stale."""

    def __init__(
        self, store: Store, database: Database, slot_registry: SlotRegistry, clock: Clock
    ) -> None:
        self._store = store
        self._database = database
        self._documents = DocumentRepository(database)
        self._slot_registry = slot_registry
        self._clock = clock
        self._get_counter_cache = lru_cache(_MAX_COUNTER_CACHES)(partial(CounterCache, store))
        self._lock = asyncio.Lock()
        self._retry_times: dict[int, float] = {}  # by the id of a slot whose report failed
        self.input_loader = ReportInputLoader(database, clock)
        self.model_cache = ModelCache(self.input_loader, clock)

    async def read_counters(self, slot: Slot) -> SlotCounters:
        """Read the counters of `slot`, and wait briefly until SQL has caught up with them."""
        snapshot = await self._get_counter_cache(slot.id).refresh()
        is_archived = self._database.is_healthy and await self._wait_for_archive()
        # Refreshing after the read ensures that the slot contains every ad in the counters.
        await self._slot_registry.refresh_if_available()
        entry = self._slot_registry.entries_by_id.get(slot.id)
        if entry and entry.revision > slot.revision:
            with suppress(StoreUnavailableError):
                slot = await self._slot_registry.read_slot(slot.id)
        counts = slot.numbering.convert_counts(snapshot.counts)
        return SlotCounters(slot, snapshot._replace(counts=counts), is_archived)

    async def get_report(self, counters: SlotCounters) -> CurrentReport:
        """Return the slot's report, after a refresh if that is due.

        While SQL is unavailable, it is computed from the counters alone and not stored.
        """
        async with self._lock:
            with suppress(StoreUnavailableError):
                if self._database.is_healthy:
                    return await self._refresh_report(counters)
            update = await asyncio.to_thread(
                build_report, counters.slot, counters.snapshot, None, ReportInputs(), self._clock
            )
            return CurrentReport(update.summary, update.details)

    async def refresh_stale_reports(self) -> None:
        """Refresh every report that is due, sleeping between them to keep the duty cycle."""
        start_time = self._clock.get_monotonic_time()
        entries = dict(self._slot_registry.entries_by_id)
        totals = await self._store.read_summary_counters(entries)
        summaries = await self._documents.load_summaries("report")
        await asyncio.sleep((self._clock.get_monotonic_time() - start_time) / _SCAN_DUTY_CYCLE)
        self._retry_times = {key: at for key, at in self._retry_times.items() if at > start_time}
        for slot_id, entry in entries.items():
            if slot_id in self._retry_times or slot_id not in self._slot_registry.entries_by_id:
                continue
            try:
                summary = parse_summary(summaries[slot_id]) if slot_id in summaries else None
                if self._is_refresh_due(summary, entry, totals[slot_id]):
                    slot = await self._slot_registry.read_slot(slot_id)
                    report = await self.get_report(await self.read_counters(slot))
                    await asyncio.sleep(report.summary.cpu_time_s / REPORT_DUTY_CYCLE)
            except StoreUnavailableError:
                raise
            except Exception:
                logger.exception("the report of slot %r failed", entry.name)
                self._retry_times[slot_id] = (
                    self._clock.get_monotonic_time() + FAILED_REPORT_RETRY_S
                )

    async def _wait_for_archive(self) -> bool:
        """Return whether every commit made before this call is in SQL."""
        start_time, elapsed_s = self._clock.get_monotonic_time(), 0.0
        while (lag_s := await self._store.get_archive_lag_s()) > elapsed_s:
            if lag_s > _ARCHIVE_TIMEOUT_S:
                return False
            await asyncio.sleep(_ARCHIVE_POLL_INTERVAL_S)
            elapsed_s = self._clock.get_monotonic_time() - start_time
        return True

    async def _refresh_report(self, counters: SlotCounters) -> CurrentReport:
        slot, snapshot, is_archived = counters
        if stored := await self._documents.load_document(slot.id, "details"):
            summary = parse_summary(stored.summary)
            if summary.revision > slot.revision or not self._is_refresh_due(
                summary, slot, snapshot.totals
            ):
                return CurrentReport(summary, parse_details(stored))
        document = await self._documents.load_document(slot.id, "report")
        state = await asyncio.to_thread(load_regret_state, slot, document)
        inputs = await self.input_loader.load_inputs(slot, snapshot.counts, state)
        inputs = inputs._replace(is_complete=is_archived)
        update = await asyncio.to_thread(
            build_report, slot, snapshot, document, inputs, self._clock
        )
        if not document or parse_summary(document.summary).revision <= slot.revision:
            await self._documents.save_report(
                slot.id,
                update.report_document,
                update.details_document,
                build_metric_snapshot(update.summary, snapshot.totals),
            )
        return CurrentReport(update.summary, update.details)

    def _is_refresh_due(
        self, summary: ReportSummary | None, slot: Slot | SlotEntry, totals: Mapping[int, int]
    ) -> bool:
        if summary is None or summary.revision < slot.revision:
            return True
        age_s = self._clock.get_time() - summary.computed_at_ms / 1000
        is_within_budget = age_s > summary.cpu_time_s / REPORT_DUTY_CYCLE
        is_outdated = not summary.is_complete or summary.totals != list_totals(totals)
        return is_within_budget and is_outdated
