"""The dashboard's data routes.

The polled routes read reports that the archiver has already computed, so they add little load to a
worker. Ids are query parameters, because a browser normalizes path segments such as `..`.
"""

import asyncio
import unicodedata
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Query, Response

from policy_core.domain.request import Context
from service.api.dependencies import EngineDependency, ReporterDependency
from service.api.responses import build_json_response
from service.domain.counters import Total, compute_net_totals
from service.domain.slot import Slot, SlotEntry
from service.reporting.documents import serialize_report
from service.reporting.explanations import build_explanation
from service.reporting.filtered_counts import sum_totals, sum_totals_by_day
from service.reporting.serialization import serialize_best_page, serialize_details
from service.reporting.stats import parse_context
from service.reporting.status import ServiceStatus, fetch_status, query_if_available
from service.schemas import limits
from service.schemas.base import Id
from service.storage.sql.database import Database
from service.storage.sql.day_range import DayRange
from service.storage.sql.documents import DocumentRepository
from service.storage.sql.snapshots import SnapshotRepository
from service.storage.sql.statistics import StatisticsRepository

router = APIRouter(include_in_schema=False)

SLOTS_PER_PAGE = 30
MAX_REVENUE_DAYS = 90
_DAY_MS = 86_400_000


async def _load_slot(engine: EngineDependency, name: Annotated[Id, Query()]) -> Slot:
    registry = engine.slot_registry
    return registry.slots_by_name.get(name) or await registry.load_slot(name)


type _QuerySlot = Annotated[Slot, Depends(_load_slot)]
type _ContextValue = Annotated[str, Query(max_length=limits.MAX_ID_LENGTH)]
type _PeriodDays = Annotated[int | None, Query(ge=1, le=36_500)]


@router.get("/dashboard/overview")
async def get_overview(
    engine: EngineDependency,
    search: Annotated[str, Query(max_length=2 * limits.MAX_ID_LENGTH)] = "",
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Return store health, and one page of the slots whose name contains `search`."""
    slots_by_name, substring = engine.slot_registry.entries_by_name, _fold_text(search.strip())
    matching_names = sorted(
        (name for name in slots_by_name if substring in _fold_text(name)),
        key=lambda name: (_fold_text(name) != substring, _fold_text(name), name),
    )
    offset = min(offset, max(len(matching_names) - 1, 0) // SLOTS_PER_PAGE * SLOTS_PER_PAGE)
    slots = [slots_by_name[name] for name in matching_names[offset : offset + SLOTS_PER_PAGE]]
    status = await fetch_status(engine.store, engine.database, [slot.id for slot in slots])
    return build_json_response(
        {
            "stores": status.store_availability,
            "archive_lag_s": status.archive_lag_s,
            "slot_count": len(slots_by_name),
            "match_count": len(matching_names),
            "offset": offset,
            "page_size": SLOTS_PER_PAGE,
            "slots": [_serialize_slot_status(slot, status) for slot in slots],
        }
    )


@router.get("/dashboard/slot")
async def get_slot_view(
    engine: EngineDependency, slot: _QuerySlot, days: _PeriodDays = None
) -> Response:
    """Return a slot with the last `days` of snapshots. `history` is null if SQL is unavailable."""
    database, settings = engine.database, slot.settings
    status = await fetch_status(engine.store, database, [slot.id])
    load_history = partial(_load_history, database, slot.id, engine.clock.get_time_ms(), days)
    return build_json_response(
        {
            **_serialize_slot_status(slot, status),
            "policy": settings.policy,
            "ad_count": slot.ad_count,
            "active_ad_count": len(slot.active_ad_indices),
            "holdout": settings.holdout,
            "treatment_share": settings.treatment_share,
            "layout_count": len(settings.layouts or ()),
            "history": await query_if_available(database, load_history),
        }
    )


@router.get("/dashboard/context")
async def get_context_view(
    *,
    engine: EngineDependency,
    reporter: ReporterDependency,
    slot: _QuerySlot,
    feature: Annotated[Id, Query()],
    value: _ContextValue,
    days: _PeriodDays = None,
) -> Response:
    """Return the exact totals and the estimates of the requests in which `feature` was `value`."""
    context = parse_context(slot, {feature: value})
    slot, snapshot, _ = await reporter.read_counters(slot)
    summary = await reporter.model_cache.summarize_slot(slot, snapshot, context)
    details = await asyncio.to_thread(serialize_details, slot, summary, [])
    rows = await StatisticsRepository(engine.database).load_totals(slot.id, context=context[0])
    now_ms = engine.clock.get_time_ms()
    return build_json_response(
        {
            "totals": sum_totals(rows),
            "days": await _load_days(engine.database, slot.id, now_ms, days, context),
            "report": msgspec.to_builtins(details)
            | {"best_page": serialize_best_page(slot, summary)},
        }
    )


@router.get("/dashboard/explanation")
async def get_ad_view(
    *,
    engine: EngineDependency,
    reporter: ReporterDependency,
    slot: _QuerySlot,
    ad: Annotated[Id, Query()],
    feature: Annotated[Id | None, Query()] = None,
    value: _ContextValue = "",
) -> Response:
    context = parse_context(slot, {feature: value} if feature else {})
    explanation = await build_explanation(reporter, engine.database, slot, ad, context)
    return build_json_response(explanation.model_dump())


@lru_cache(maxsize=2 * limits.MAX_SLOTS)
def _fold_text(text: str) -> str:
    """Remove the distinctions of case, accents and Unicode normalization form."""
    characters = unicodedata.normalize("NFKD", text).casefold()
    return "".join(character for character in characters if not unicodedata.combining(character))


async def _load_history(
    database: Database, slot_id: int, now_ms: int, day_count: int | None
) -> dict[str, Any]:
    since_ms = now_ms - day_count * _DAY_MS if day_count else 0
    repository = SnapshotRepository(database)
    snapshots = await repository.load_curve(slot_id, since_ms)
    document = await DocumentRepository(database).load_document(slot_id, "details")
    report = None if document is None else serialize_report(document)
    # The report can be newer than the last snapshot, and the time series must end at its values.
    if report and report["at"] > (snapshots[-1]["at"] if snapshots else since_ms):
        snapshots.append(_convert_report_to_snapshot(report))
    return {
        "report": report,
        "snapshots": snapshots,
        "phase_changes": await repository.load_phase_changes(slot_id),
        "days": await _load_days(database, slot_id, now_ms, day_count),
    }


async def _load_days(
    database: Database, slot_id: int, now_ms: int, day_count: int | None, context: Context = ()
) -> list[dict[str, Any]]:
    since_ms = now_ms - min(day_count or MAX_REVENUE_DAYS, MAX_REVENUE_DAYS) * _DAY_MS
    days = DayRange(datetime.fromtimestamp(since_ms / 1000, UTC).date())
    rows = await StatisticsRepository(database).load_totals(
        slot_id, days, by_day=True, context=context[0] if context else None
    )
    return sum_totals_by_day(rows)


def _convert_report_to_snapshot(report: dict[str, Any]) -> dict[str, Any]:
    lift = report["lift"] or {}
    return {
        "at": report["at"],
        "estimated_regret": report["estimated_regret"],
        **compute_net_totals(dict(zip(Total, report["totals"], strict=True))),
        "lift": lift.get("value"),
        "lift_low": lift.get("low"),
        "lift_high": lift.get("high"),
    }


def _serialize_slot_status(slot: Slot | SlotEntry, status: ServiceStatus) -> dict[str, Any]:
    totals = status.totals.get(slot.id)
    return {
        "name": slot.name,
        "phase": status.policy_summaries.get(slot.id, {}).get("phase"),
        "totals": None if totals is None else compute_net_totals(totals),
    }
