"""API key authorization, and the same-origin check that applies when no serving key is set."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Literal
from urllib.parse import urlsplit

from service.api.errors import ForbiddenError, NotLocalError, UnauthorizedError
from service.api_keys import ApiKeys, is_loopback

type AccessScope = Literal["public", "serving", "metrics", "read", "admin"]

STATIC_PREFIX = "/static/"
"""Scripts and stylesheets are public: they contain no data, and browsers send no key for them."""

_SCOPE_BY_PATH: dict[str, AccessScope] = {
    "/": "public",  # the route checks the key itself, so that its 401 can be a login form
    "/metrics": "metrics",
    "/healthz": "public",
    "/readyz": "public",
    "/docs": "public",
    "/openapi.json": "public",
}


def get_access_scope(method: str, path: str) -> AccessScope:
    """Return the scope that a route other than a hot route requires."""
    if path.startswith(STATIC_PREFIX):
        return "public"
    return _SCOPE_BY_PATH.get(path) or ("read" if method in ("GET", "HEAD") else "admin")


class Authorizer:
    """Grants scopes by key. Without a key for its role, a scope is open to local requests."""

    def __init__(self, keys: ApiKeys) -> None:
        self.has_serving_key = bool(keys.serving)
        self._has_admin_key = bool(keys.admin)
        scopes_by_role = (
            (keys.serving, {"serving", "metrics"}),
            (keys.read, {"read", "metrics"}),
            (keys.admin, {"serving", "metrics", "read", "admin"}),
        )
        self._scopes_by_digest = {
            _hash_key(key.encode()): scopes
            for role_keys, scopes in scopes_by_role
            for key in role_keys
        }

    def authorize_request(self, scope: AccessScope, headers: Mapping[bytes, bytes]) -> None:
        """Raise a `ServiceError` unless `headers` grant access to `scope`."""
        requires_key = (
            self.has_serving_key
            if scope == "serving"
            else scope != "public" and self._has_admin_key
        )
        if requires_key:
            self._verify_key(scope, headers.get(b"authorization", b""))
        elif not self.has_serving_key and not _is_local_request(
            headers.get(b"host"), headers.get(b"origin")
        ):
            raise NotLocalError(
                "without API keys, Host must be a loopback address, and Origin must match it"
            )

    def _verify_key(self, scope: AccessScope, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        # The lookup time depends only on digests, so it leaks no prefix of a key.
        scopes = self._scopes_by_digest.get(_hash_key(key.strip()))
        if scopes is None or scheme.lower() != b"bearer":
            raise UnauthorizedError("send a valid API key as `Authorization: Bearer KEY`")
        if scope not in scopes:
            roles = "admin" if scope == "admin" else f"{scope} key or the admin"
            raise ForbiddenError(f"this route requires the {roles} key")


def _hash_key(key: bytes) -> bytes:
    return sha256(key).digest()


@lru_cache(maxsize=32)
def _is_local_request(host: bytes | None, origin: bytes | None) -> bool:
    """`origin` identifies a cross-origin request, and `host` identifies DNS rebinding."""
    if host is None:
        return origin is None
    try:
        hostname = urlsplit(b"//" + host).hostname or b""
    except ValueError:
        return False
    return is_loopback(hostname.decode()) and origin in (None, b"http://" + host)
