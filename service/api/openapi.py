"""The OpenAPI document: FastAPI's routes, and the hot routes from their msgspec structs."""

from typing import Any, get_type_hints

import msgspec
from fastapi import FastAPI

from service.api.errors import document_errors
from service.api.routes.serving import HOT_ROUTES, HotRoute
from service.schemas.serving import SCHEMA_REFERENCE, ErrorResponse, ErrorResult

_BODY_ERROR_STATUSES = 400, 401, 403, 413, 415, 422, 503
_DECISION_ID = "000002000000000000000001000001a2c7a1e5c08f1d5be0b7a44c19e2d3"
_FEEDBACK_EXAMPLE = {"decision_id": _DECISION_ID, "clicked": ["a"]}
_EXAMPLE_BY_MODEL_NAME: dict[str, dict[str, Any]] = {
    "SelectRequest": {"slot": "home"},
    "SelectBatchRequest": {"items": [{"slot": "home"}, {"slot": "home"}], "distinct_ads": True},
    "SelectResponse": {
        "decision_id": _DECISION_ID,
        "ads": ["c", "a"],
        "phase": "sorting",
        "policy": "sortucb-plus",
        "propensity": 0.31,
        "holdout": False,
        "degraded": False,
        "layout_class": None,
        "unknown_candidates": [],
        "experiment_group": None,
    },
    "FeedbackRequest": _FEEDBACK_EXAMPLE,
    "FeedbackBatchRequest": {"items": [_FEEDBACK_EXAMPLE]},
}


def build_openapi_document(app: FastAPI, *, has_serving_key: bool) -> dict[str, Any]:
    """Return the document of `app`, with the hot routes first."""
    document = app.openapi()
    models = [model for route in HOT_ROUTES.values() for model in _get_models(route)]
    _, schemas = msgspec.json.schema_components(
        [*models, ErrorResponse, ErrorResult], ref_template=SCHEMA_REFERENCE
    )
    for model_name, example in _EXAMPLE_BY_MODEL_NAME.items():
        schemas[model_name]["examples"] = [example]
    security: list[dict[str, list[str]]] = [{"HTTPBearer": []}] if has_serving_key else []
    hot_paths = {
        path: {"post": _build_operation(route) | {"security": security}}
        for path, route in HOT_ROUTES.items()
    }
    components = document["components"]
    return document | {
        "servers": [{"url": "."}],  # relative to the document, so it includes any path prefix
        "paths": hot_paths | document["paths"],
        "components": components | {"schemas": components["schemas"] | schemas},
    }


def _get_models(route: HotRoute) -> tuple[Any, Any]:
    """Return the request model and the response model."""
    return route.decoder.type, get_type_hints(route.handler)["return"]


def _build_operation(route: HotRoute) -> dict[str, Any]:
    request_content, response_content = (
        {"application/json": {"schema": {"$ref": SCHEMA_REFERENCE.format(name=model.__name__)}}}
        for model in _get_models(route)
    )
    error_responses = document_errors(*sorted(_BODY_ERROR_STATUSES + route.error_statuses))
    return {
        "tags": ["serving"],
        "operationId": route.handler.__name__,
        "summary": route.handler.__name__.replace("_", " ").title(),
        "description": route.handler.__doc__,
        "requestBody": {"required": True, "content": request_content},
        "responses": {
            "200": {"description": "Successful Response", "content": response_content},
            **{str(status): response for status, response in error_responses.items()},
        },
    }
