"""Pure ASGI middleware: authorization, the admin write log, latency metrics, and the hot routes.

The hot routes bypass FastAPI, whose routing and dependency injection cost more than the handlers.
"""

import logging
from time import perf_counter

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import errors, telemetry
from service.api.auth import Authorizer, get_access_scope
from service.api.body_reader import JSON_MEDIA_TYPE, BodyReader
from service.api.routes.serving import HOT_ROUTES
from service.api.validation import decode_message
from service.domain.errors import ServiceError
from service.serving.engine import Engine

_logger = logging.getLogger(__name__)
_encode_json = msgspec.json.Encoder().encode
_CONTENT_TYPE_HEADER = b"content-type", JSON_MEDIA_TYPE


class ServingMiddleware:
    """Handles `HOT_ROUTES` directly, and forwards every other authorized request to `app`."""

    def __init__(self, app: ASGIApp, engine: Engine, authorizer: Authorizer) -> None:
        self._app = app
        self._engine = engine
        self._authorizer = authorizer
        self._body_reader = BodyReader()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, path = perf_counter(), scope["path"]
        hot_route = HOT_ROUTES.get(path)
        try:
            if hot_route is None:
                await self._forward_request(scope, receive, send)
                return
            request_headers = dict(scope["headers"])
            self._authorizer.authorize_request("serving", request_headers)
            if scope["method"] != "POST":
                raise errors.MethodNotAllowedError("Method Not Allowed: this route requires POST")
            if scope["query_string"]:
                raise errors.build_query_error(scope["query_string"].decode().split("=")[0], ())
            request_body = await self._body_reader.read_body(request_headers, receive)
            message = decode_message(hot_route.decoder, request_body)
            body = _encode_json(await hot_route.handler(self._engine, message))
            headers = [_CONTENT_TYPE_HEADER, (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": body})
        except Exception as exception:
            error = exception if isinstance(exception, ServiceError) else errors.INTERNAL_ERROR
            is_unexpected = error is errors.INTERNAL_ERROR
            if hot_route:
                telemetry.record_error(error)
            if hot_route or not is_unexpected:  # FastAPI sends its own 500 before it re-raises
                await errors.build_error_response(error)(scope, receive, send)
            if is_unexpected:
                raise
        finally:
            route = path if hot_route else telemetry.OTHER_ROUTE
            telemetry.record_request(route, perf_counter() - start_time)

    async def _forward_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Route on the undecoded path, in which a %2F inside an id is not a separator.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        method, headers = scope["method"], dict(scope["headers"])
        access_scope = get_access_scope(method, path)
        self._authorizer.authorize_request(access_scope, headers)
        if access_scope != "admin" or not path.startswith("/slots/"):
            return await self._app(scope, receive, send)
        messages = []
        if method in ("PUT", "PATCH"):
            body = await self._body_reader.read_body(headers, receive)
            messages.append({"type": "http.request", "body": body})

        async def receive_buffered_body() -> Message:
            return messages.pop() if messages else await receive()

        async def send_and_log(message: Message) -> None:
            if status := message.get("status"):
                client_host, _ = scope["client"] or ("an unknown address", 0)
                _logger.info("admin write: %s %s from %s: %d", method, path, client_host, status)
            await send(message)

        return await self._app(scope, receive_buffered_body, send_and_log)
