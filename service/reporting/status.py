"""Store health and per-slot summaries, for `/metrics` and the dashboard. Tolerates any outage."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from policy_core.planning.state import StateError
from service.domain.errors import StoreUnavailableError
from service.reporting.documents import ReportSummary, parse_summary
from service.storage.base import Store
from service.storage.redis.store import RedisStore
from service.storage.sql.database import Database
from service.storage.sql.documents import DocumentRepository

type TotalsBySlot = Mapping[int, Mapping[int, int]]
type SummariesBySlot = Mapping[int, dict[str, Any]]

_STORE_TIMEOUT_S = 4.0
"""Below Prometheus's 10 s scrape timeout, so that an unresponsive store does not fail a scrape."""


class ServiceStatus(NamedTuple):
    """The first three fields are keyed by slot id, and empty if their store is unavailable."""

    totals: TotalsBySlot
    policy_summaries: SummariesBySlot
    report_summaries: Mapping[int, ReportSummary]
    archive_lag_s: float | None
    store_availability: Mapping[str, bool]
    """Whether each store accepts writes. Keyed by "sql" and, if it is configured, "redis"."""


async def fetch_status(
    store: Store, database: Database, slot_ids: Collection[int]
) -> ServiceStatus:
    """Query `store` and `database` concurrently for the status of `slot_ids`."""
    documents = DocumentRepository(database)

    async def load_summaries() -> tuple[SummariesBySlot, SummariesBySlot]:
        policy_summaries = await documents.load_summaries("policy", slot_ids)
        return policy_summaries, await documents.load_summaries("report", slot_ids)

    async def read_counters() -> tuple[TotalsBySlot, float]:
        return await store.read_summary_counters(slot_ids), await store.get_archive_lag_s()

    sql_result, store_result, availability = await asyncio.gather(
        query_if_available(database, load_summaries),
        _run_with_timeout(read_counters),
        _probe_stores(store, database),
    )
    totals, archive_lag_s = store_result or ({}, None)
    policy_summaries, stored_reports = sql_result or ({}, {})
    reports = await asyncio.to_thread(_parse_reports, stored_reports)
    return ServiceStatus(totals, policy_summaries, reports, archive_lag_s, availability)


async def query_if_available[T](database: Database, query: Callable[[], Awaitable[T]]) -> T | None:
    """Return the result of `query`, or None if `database` is unavailable or times out."""
    return await _run_with_timeout(query) if database.is_healthy else None


def _parse_reports(stored_reports: SummariesBySlot) -> dict[int, ReportSummary]:
    reports = {}
    for slot_id, summary in stored_reports.items():
        with suppress(StateError):  # the reporter logs it
            reports[slot_id] = parse_summary(summary)
    return reports


async def _probe_stores(store: Store, database: Database) -> dict[str, bool]:
    probes: dict[str, Callable[[], Awaitable[None]]] = {}
    if database.is_healthy:
        probes["sql"] = database.probe_write
    if isinstance(store, RedisStore):
        probes["redis"] = store.probe_write
    results = await asyncio.gather(*map(_is_writable, probes.values()))
    return {"sql": False} | dict(zip(probes, results, strict=True))


async def _is_writable(probe_write: Callable[[], Awaitable[None]]) -> bool:
    with suppress(StoreUnavailableError, TimeoutError):
        await asyncio.wait_for(probe_write(), _STORE_TIMEOUT_S)
        return True
    return False


async def _run_with_timeout[T](query: Callable[[], Awaitable[T]]) -> T | None:
    with suppress(StoreUnavailableError, TimeoutError):
        return await asyncio.wait_for(query(), _STORE_TIMEOUT_S)
    return None
