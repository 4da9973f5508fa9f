"""The mapping from exceptions to HTTP responses. No response echoes an unvalidated input value."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import Response

from service.domain import errors
from service.domain.errors import InvalidRequestError, ServiceError
from service.schemas.serving import SCHEMA_REFERENCE

type OpenApiResponses = dict[int | str, dict[str, Any]]


class MalformedJsonError(ServiceError):
    code = "malformed_json"

    def __init__(self, cause: str) -> None:
        super().__init__(f"the body is not valid JSON: {cause}")


class MalformedHttpError(ServiceError):
    code = "malformed_http"


class MethodNotAllowedError(ServiceError):
    code = "method_not_allowed"


class RequestTimeoutError(ServiceError):
    code = "request_timeout"


class HeadersTooLargeError(ServiceError):
    code = "headers_too_large"


class OverloadedError(ServiceError):
    code = "overloaded"


class IncompleteBodyError(ServiceError):
    code = "incomplete_body"


class UnauthorizedError(ServiceError):
    code = "unauthorized"


class ForbiddenError(ServiceError):
    code = "forbidden"


class NotLocalError(ServiceError):
    code = "not_local"


class BodyTooLargeError(ServiceError):
    code = "body_too_large"


class UnsupportedMediaTypeError(ServiceError):
    code = "unsupported_media_type"


INTERNAL_ERROR = ServiceError("internal error; see the service log for the cause")
"""The response to any exception that is not a `ServiceError`."""

HTTP_STATUS_BY_ERROR_TYPE: Mapping[type[ServiceError], int] = {
    MalformedJsonError: 400,
    MalformedHttpError: 400,
    IncompleteBodyError: 400,
    UnauthorizedError: 401,
    ForbiddenError: 403,
    NotLocalError: 403,
    errors.UnknownSlotError: 404,
    errors.UnknownAdError: 404,
    errors.UnknownDecisionError: 404,
    MethodNotAllowedError: 405,
    RequestTimeoutError: 408,
    errors.ShownConflictError: 409,
    errors.PreconditionFailedError: 412,
    errors.WindowClosedError: 410,
    errors.DecisionNotRetainedError: 410,
    BodyTooLargeError: 413,
    UnsupportedMediaTypeError: 415,
    InvalidRequestError: 422,
    errors.UnsupportedSettingError: 422,
    errors.AdNotOnPageError: 422,
    HeadersTooLargeError: 431,
    ServiceError: 500,
    OverloadedError: 503,
    errors.StoreUnavailableError: 503,
    errors.DecisionNotStoredError: 503,
}

_MAX_PARAMETER_NAME_LENGTH = 64
_HEADERS_BY_STATUS = {
    401: {"www-authenticate": "Bearer"},
    405: {"allow": "POST"},
    503: {"retry-after": "1"},
}
_DESCRIPTION_BY_STATUS = {
    400: "The body is not valid JSON.",
    401: "The API key is missing or invalid.",
    403: "The key does not grant this route, or the request is cross-origin.",
    404: "The slot, ad or decision does not exist.",
    409: "`shown` conflicts with the stored value.",
    410: "The decision's feedback window has closed, or the decision is no longer retained.",
    412: "If-Match is not the current ETag. The request changed nothing.",
    413: "The body is too large.",
    415: "The Content-Type is not application/json.",
    422: "The request is invalid, and changed nothing. The message names the cause.",
    503: "A store is unavailable, so the outcome is unknown. Retry after Retry-After.",
}


def get_http_status(error: ServiceError) -> int:
    """Return the status of the nearest class of `error` in `HTTP_STATUS_BY_ERROR_TYPE`."""
    statuses = map(HTTP_STATUS_BY_ERROR_TYPE.get, type(error).__mro__)
    return next(filter(None, statuses))


def document_errors(*statuses: int) -> OpenApiResponses:
    """Return the `responses` argument for a route that can fail with `statuses`."""
    return {status: _document_status(status) for status in statuses}


def build_query_error(name: str, known_names: Sequence[str]) -> InvalidRequestError:
    return InvalidRequestError(
        f"unknown query parameter {name[:_MAX_PARAMETER_NAME_LENGTH]!r}; "
        f"this route accepts {', '.join(known_names) or 'none'}"
    )


def build_error_response(error: ServiceError) -> Response:
    status, body = get_http_status(error), encode_error_body(error.to_dict())
    return Response(body, status, _HEADERS_BY_STATUS.get(status), media_type="application/json")


def encode_error_body(detail: Mapping[str, str]) -> bytes:
    return json.dumps({"error": detail}, separators=(",", ":")).encode()


def _document_status(status: int) -> dict[str, Any]:
    """Return an OpenAPI response, with one example for each error code of `status`."""
    description = _DESCRIPTION_BY_STATUS[status]
    examples = {
        error_type.code: {"value": {"error": {"code": error_type.code, "message": description}}}
        for error_type, error_status in HTTP_STATUS_BY_ERROR_TYPE.items()
        if error_status == status
    }
    schema = {"$ref": SCHEMA_REFERENCE.format(name="ErrorResponse")}
    content = {"application/json": {"schema": schema, "examples": examples}}
    return {"description": description, "content": content}
