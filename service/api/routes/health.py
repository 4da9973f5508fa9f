"""Liveness and readiness probes."""

from fastapi import APIRouter

from service.api.dependencies import EngineDependency
from service.api.errors import document_errors

router = APIRouter(tags=["operations"], responses=document_errors(403))


@router.get("/healthz")
async def check_liveness() -> dict[str, str]:
    """The process responds. Use this for load balancing: `/select` works during a store outage."""
    return {"status": "ok"}


@router.get("/readyz", responses=document_errors(503))
async def check_readiness(engine: EngineDependency) -> dict[str, str]:
    """The store for decisions and feedback accepts writes. Use this for alerts and deployments."""
    await engine.store.probe_write()
    return {"status": "ready", "database": "up" if engine.database.is_healthy else "down"}
