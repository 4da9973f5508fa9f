"""The application factory."""

from importlib.metadata import version

from fastapi import Depends
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.routing import Mount
from starlette.types import ASGIApp as ASGIApp

from service.api.auth import STATIC_PREFIX, Authorizer
from service.api.exception_handlers import register_exception_handlers
from service.api.middleware import ServingMiddleware
from service.api.request_checks import validate_error_count, validate_query_names
from service.api.routes import assets, dashboard, decisions, docs, health, metrics, slots, stats
from service.api_keys import ApiKeys
from service.reporting.reporter import Reporter
from service.serving.engine import Engine


def create_app(engine: Engine, keys: ApiKeys) -> ASGIApp:
    """Return the ASGI application of one worker."""
    app = FastAPIOffline(
        title="sortucb",
        summary="Learns which ads to show in a slot, and how many.",
        version=version("sortucb"),
        static_url=docs.SWAGGER_FILES_PATH,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(validate_query_names), Depends(validate_error_count)],
    )
    # `docs.router` replaces FastAPI's /openapi.json; only the mount of Swagger's files remains.
    app.router.routes = [route for route in app.routes if isinstance(route, Mount)]
    app.state.engine = engine
    app.state.reporter = Reporter(engine.store, engine.database, engine.slot_registry, engine.clock)
    app.state.authorizer = authorizer = Authorizer(keys)
    register_exception_handlers(app)
    # The middleware verifies keys; this dependency only adds the scheme to the OpenAPI document.
    security = [Depends(HTTPBearer(auto_error=False))] if keys.admin else []
    # Longer paths are registered first, because a slot id may contain slashes.
    app.include_router(stats.explanation_router, dependencies=security)
    for router in (slots.ad_router, stats.router, slots.router, decisions.router, metrics.router):
        app.include_router(router, dependencies=security)
    for router in (health.router, dashboard.router, assets.router, docs.router):
        app.include_router(router)
    app.mount(f"{STATIC_PREFIX}dashboard", assets.DashboardFiles())
    return ServingMiddleware(app, engine, authorizer)
