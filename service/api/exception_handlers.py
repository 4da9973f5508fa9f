"""Gives every error response of FastAPI the body `{"error": {"code", "message"}}`."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from service.api import errors
from service.api.validation import convert_pydantic_details
from service.domain.errors import ServiceError


def register_exception_handlers(app: FastAPI) -> None:
    @app.exception_handler(ServiceError)
    async def handle_service_error(request: Request, error: ServiceError) -> Response:
        return errors.build_error_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        # A location starts with "body", "path" or "query", which the hot routes do not report.
        details = [item | {"loc": item["loc"][1:] or item["loc"]} for item in error.errors()]
        return errors.build_error_response(convert_pydantic_details(details))

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        if error.status_code == 400:
            return errors.build_error_response(errors.MalformedJsonError(error.detail))
        detail = {"code": error.detail.lower().replace(" ", "_"), "message": error.detail}
        body = errors.encode_error_body(detail)
        return Response(body, error.status_code, error.headers, media_type="application/json")

    @app.exception_handler(Exception)
    async def handle_unexpected_error(request: Request, error: Exception) -> Response:
        return errors.build_error_response(errors.INTERNAL_ERROR)
