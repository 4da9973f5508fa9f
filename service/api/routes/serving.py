"""The hot routes, which ad servers call. The middleware runs them, without FastAPI."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.json import Decoder

from service.api import telemetry
from service.domain.errors import ServiceError
from service.schemas.serving import (
    ErrorDetail,
    ErrorResult,
    FeedbackBatchRequest,
    FeedbackBatchResponse,
    FeedbackRequest,
    FeedbackResponse,
    SelectBatchRequest,
    SelectBatchResponse,
    SelectRequest,
    SelectResponse,
)
from service.serving.engine import Engine


@dataclass(frozen=True, slots=True)
class HotRoute:
    """The OpenAPI operation takes its description and response model from `handler`."""

    handler: Callable[[Engine, Any], Awaitable[msgspec.Struct]]
    decoder: Decoder[Any]
    error_statuses: tuple[int, ...] = ()
    """In addition to those of every route with a body."""


async def select_page(engine: Engine, request: SelectRequest) -> SelectResponse:
    """Select a page of ads. Its impressions count immediately, as unclicked until feedback."""
    response = await engine.select(request)
    if response.degraded:
        telemetry.DEGRADED_RESPONSES.inc()
    return response


async def select_pages(engine: Engine, request: SelectBatchRequest) -> SelectBatchResponse:
    """Select a page for each item. Each item has its own result, and fails independently."""
    results: list[SelectResponse | ErrorResult] = []
    for result in await engine.select_batch(request):
        if isinstance(result, ServiceError):
            telemetry.record_error(result)
            results.append(_build_error_result(result))
            continue
        if result.degraded:
            telemetry.DEGRADED_RESPONSES.inc()
        results.append(result)
    return SelectBatchResponse(results)


async def record_feedback(engine: Engine, request: FeedbackRequest) -> FeedbackResponse:
    """Record clicks, or the ads that were shown. Feedback may be delayed, partial or repeated."""
    [result] = results = await engine.record_feedback([request])
    telemetry.record_feedback_results(results)
    if isinstance(result, ServiceError):
        raise result.with_traceback(None)
    return FeedbackResponse(result)


async def record_feedback_batch(
    engine: Engine, request: FeedbackBatchRequest
) -> FeedbackBatchResponse:
    """Record many feedback events. Each item has its own result, and fails independently."""
    results = await engine.record_feedback(request.items)
    telemetry.record_feedback_results(results)
    return FeedbackBatchResponse(
        [
            FeedbackResponse(result) if isinstance(result, str) else _build_error_result(result)
            for result in results
        ]
    )


def _build_error_result(error: ServiceError) -> ErrorResult:
    return ErrorResult("error", ErrorDetail(**error.to_dict()))


HOT_ROUTES = {
    "/select": HotRoute(select_page, Decoder(SelectRequest), (404,)),
    "/select/batch": HotRoute(select_pages, Decoder(SelectBatchRequest)),
    "/feedback": HotRoute(record_feedback, Decoder(FeedbackRequest), (404, 409, 410)),
    "/feedback/batch": HotRoute(record_feedback_batch, Decoder(FeedbackBatchRequest)),
}
