"""Sends requests with a deadline, and converts every failure to an `ApiError`."""

import asyncio
import json
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote

import httpx2

from sortucb_client.errors import ApiError, NoResponseError
from sortucb_client.models import JsonObject

_MAX_CONNECTIONS = 100
_KEEP_ALIVE_S = 60  # below the service's 75 s, so that the client closes first


class HttpSession:
    def __init__(self, base_url: str, api_key: str | None, timeout_s: float) -> None:
        if not base_url.lower().startswith(("http://", "https://")):
            raise ValueError(f"base_url must start with http:// or https://, got {base_url!r}")
        self._timeout_s = timeout_s
        self._http = httpx2.AsyncClient(
            base_url=base_url,
            headers={"authorization": f"Bearer {api_key.strip()}"} if api_key else {},
            limits=httpx2.Limits(max_connections=_MAX_CONNECTIONS, keepalive_expiry=_KEEP_ALIVE_S),
            timeout=None,  # it would apply to each read, not to the whole request
            trust_env=False,
        )

    async def send_request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        if_match: str | None = None,
        timeout_s: float | None = None,
    ) -> httpx2.Response:
        """Return a 2xx response, or raise `ApiError`."""
        headers = {} if if_match is None else {"if-match": if_match}
        content = None
        if body is not None:
            content, headers["content-type"] = encode_json(body), "application/json"
        timeout_s = self._timeout_s if timeout_s is None else timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                response = await self._http.request(
                    method, path, content=content, params=query, headers=headers
                )
        except TimeoutError:
            raise NoResponseError(f"{method} {path} timed out after {timeout_s:g} s") from None
        except httpx2.RequestError as error:
            raise NoResponseError(f"{method} {path} failed: {error!r}") from error
        if not response.is_success:
            raise _convert_error_response(response)
        return response

    async def fetch_json(
        self, method: str, path: str, body: object = None, **options: Any
    ) -> JsonObject:
        return parse_json(await self.send_request(method, path, body, **options))

    async def close(self) -> None:
        await self._http.aclose()


def encode_json(body: object) -> str:
    return json.dumps(body, separators=(",", ":"), default=_convert_collection)


def encode_path_id(id_: str) -> str:
    """Also encodes dots, because the path segments "." and ".." would be normalized."""
    return quote(id_, safe="").replace(".", "%2E")


def parse_json(response: httpx2.Response) -> JsonObject:
    try:
        content: JsonObject = response.json()
    except ValueError:
        raise NoResponseError(f"the response from {response.url.path} is not JSON") from None
    return content


def _convert_collection(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON serializable")


def _convert_error_response(response: httpx2.Response) -> ApiError:
    status = response.status_code
    try:
        return ApiError.from_detail(response.json()["error"], status)
    except ValueError, KeyError, TypeError:  # the response of a proxy
        return ApiError("http_error", f"{status} {response.reason_phrase}", status)
