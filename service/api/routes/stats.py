"""A slot's counts and estimates, and the explanation of an ad."""

from contextlib import suppress
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from service.api.dependencies import (
    AdName,
    ContextFilter,
    EngineDependency,
    ReporterDependency,
    SlotDependency,
)
from service.api.errors import document_errors
from service.api.responses import build_json_response
from service.domain.errors import StoreUnavailableError
from service.domain.slot import Slot
from service.reporting.explanations import build_explanation
from service.reporting.stats import build_stats, parse_context, parse_stats_query
from service.schemas.base import PhaseName
from service.schemas.stats import ExplanationResponse, StatsResponse
from service.serving.engine import Engine
from service.storage.sql.documents import DocumentRepository

router = APIRouter(tags=["history"], responses=document_errors(401, 403, 404, 422, 503))
explanation_router = APIRouter(tags=["history"], responses=router.responses)
"""Must precede the routes of an ad, whose id may contain slashes."""


@router.get("/slots/{slot:path}/stats", responses={200: {"model": StatsResponse}})
async def get_stats(
    *,
    engine: EngineDependency,
    reporter: ReporterDependency,
    slot: SlotDependency,
    context: ContextFilter,
    first_day: Annotated[date | None, Query(alias="from", description="A UTC day.")] = None,
    last_day: Annotated[date | None, Query(alias="to", description="A UTC day, inclusive.")] = None,
    by: Literal["day"] | None = None,
) -> Response:
    query = parse_stats_query(slot, first_day, last_day, by == "day", context)
    stats = await build_stats(reporter, engine.database, slot, query)
    phase = await _load_phase(engine, slot)
    return build_json_response(
        {"slot": slot.name, "policy": slot.policy.name, "phase": phase} | stats
    )


@explanation_router.get(
    "/slots/{slot:path}/ads/{ad:path}/explanation", responses={200: {"model": ExplanationResponse}}
)
async def get_explanation(
    engine: EngineDependency,
    reporter: ReporterDependency,
    slot: SlotDependency,
    ad_name: AdName,
    context: ContextFilter,
) -> Response:
    explanation = await build_explanation(
        reporter, engine.database, slot, ad_name, parse_context(slot, context)
    )
    return build_json_response(explanation.model_dump())


async def _load_phase(engine: Engine, slot: Slot) -> PhaseName | None:
    """Prefer the stored phase, on which all workers agree, to that of this worker's plan."""
    with suppress(StoreUnavailableError):
        if engine.database.is_healthy:
            documents = DocumentRepository(engine.database)
            summary = (await documents.load_summaries("policy", [slot.id])).get(slot.id, {})
            if summary.get("policy") == slot.policy.name:
                phase: PhaseName | None = summary["phase"]
                return phase
    cached_plan, _ = await engine.plan_scheduler.refresh_plan(slot)
    return cached_plan.plan.phase
