"""Checks a Redis server's version and eviction policy, and detects a cluster."""

from contextlib import suppress
from itertools import batched
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import RedisError, ResponseError
from redis.utils import str_if_bytes

from service.domain.errors import UserError

_MIN_MAJOR_VERSION = 7


async def validate_server(redis: Redis) -> bool:
    """Raise UserError if the server cannot be used. Return True if it is a cluster node."""
    # Unlike INFO, HELLO is permitted to every user.
    reply = await redis.execute_command("HELLO")  # type: ignore[no-untyped-call]
    pairs = reply.items() if isinstance(reply, dict) else batched(reply, 2, strict=True)
    server = {str_if_bytes(name): str_if_bytes(value) for name, value in pairs}
    if int(server["version"].partition(".")[0]) < _MIN_MAJOR_VERSION:
        raise UserError(
            f"Redis {server['version']} is too old: "
            f"version {_MIN_MAJOR_VERSION} or later is required"
        )
    if server["mode"] == "sentinel":
        raise UserError("this server is a Sentinel: use redis+sentinel://HOST:PORT/NAME")
    with suppress(ResponseError):  # INFO is in the ACL category @dangerous
        _validate_eviction_policy(await redis.info("memory"))
    return server["mode"] == "cluster"


async def validate_cluster_nodes(cluster: RedisCluster) -> None:
    """Raise UserError if any node that responds to INFO can evict keys."""
    await cluster.initialize()
    for node in cluster.get_nodes():
        with suppress(RedisError):
            _validate_eviction_policy(await cluster.info("memory", target_nodes=node))


def _validate_eviction_policy(info: dict[str, Any]) -> None:
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise UserError(f"Redis may evict keys ({policy}): set maxmemory-policy to noeviction")
