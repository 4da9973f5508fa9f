"""Creates redis-py clients from a URL: a single server, a cluster, or a primary behind Sentinel."""

import os
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from service.domain.errors import UserError

TIMEOUT_S = 2.0
_SENTINEL_TIMEOUT_S = 0.5
_SENTINEL_PORT = 26379
_SENTINEL_SUFFIX = "+sentinel"


def create_node_client(url: str) -> Redis:
    """Return an unconnected client of one server. Raise UserError if `url` is invalid.

    It has no socket timeout, which would cost one task per command: the caller sets a timeout.
    """
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError("the password is not percent-encoded")
        if parts.scheme.endswith(_SENTINEL_SUFFIX):
            redis = _create_sentinel_client(parts)
        else:
            redis = Redis.from_url(url, **_build_options(socket_timeout_s=None))
        pool = redis.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # raises on an unknown option
    except ValueError, TypeError:
        # The message omits the URL: any part of a malformed URL can contain the password.
        raise UserError(
            "the Redis URL must be redis://:PASSWORD@HOST:PORT/NUMBER (or rediss:// or unix://) "
            "or redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT/NAME/NUMBER, with the password "
            "percent-encoded, and only options that redis-py supports"
        ) from None
    return redis


def create_cluster_client(url: str) -> RedisCluster:
    """Return an unconnected client. Its socket timeout triggers rediscovery after a failover."""
    return RedisCluster.from_url(url, **_build_options(TIMEOUT_S))


async def close_client(redis: Redis | RedisCluster) -> None:
    """Close the connections of `redis`, including those to its Sentinels."""
    await redis.aclose()
    if sentinel := getattr(getattr(redis, "connection_pool", None), "sentinel_manager", None):
        await sentinel.aclose()


def _create_sentinel_client(parts: SplitResult) -> Redis:
    credentials, _, hosts = parts.netloc.rpartition("@")
    primary_name, _, database_number = parts.path.removeprefix("/").partition("/")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not primary_name or not all(address.hostname for address in addresses):
        raise ValueError("the primary's name or a Sentinel's host is missing")
    scheme = parts.scheme.removesuffix(_SENTINEL_SUFFIX)
    url_options = parse_url(f"{scheme}://{credentials}@/{database_number}?{parts.query}")
    options: dict[str, Any] = {**_build_options(socket_timeout_s=None), **url_options}
    options["ssl"] = options.pop("connection_class", None) is not None
    sentinel_options = {name: value for name, value in options.items() if name.startswith("ssl")}
    sentinel_options["password"] = os.environ.get("SORTUCB_SENTINEL_PASSWORD") or None
    sentinel_options["socket_timeout"] = _SENTINEL_TIMEOUT_S
    sentinel_options["socket_connect_timeout"] = _SENTINEL_TIMEOUT_S
    endpoints = [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses]
    sentinel = Sentinel(endpoints, sentinel_kwargs=sentinel_options)
    redis: Redis = sentinel.master_for(unquote(primary_name), **options)
    return redis


def _build_options(socket_timeout_s: float | None) -> dict[str, Any]:
    return {
        "retry": Retry(NoBackoff(), 0),  # only the caller can tell whether a retry is safe
        "socket_timeout": socket_timeout_s,
        "socket_connect_timeout": TIMEOUT_S,
        "password": os.environ.get("SORTUCB_REDIS_PASSWORD") or None,  # the URL's overrides it
    }
