"""Runs the Lua scripts on a Redis server or cluster, and follows its failovers."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio import Redis, RedisCluster

from service.domain.errors import StoreUnavailableError, UserError
from service.storage.redis import connections
from service.storage.redis.keys import HEAD_KEY, format_key_prefix
from service.storage.redis.validation import validate_cluster_nodes, validate_server

STORE_NAME = "Redis"
CLUSTER_PARTITION_COUNT = 16
_MAX_LOW_PRIORITY_CALLS = 32
_HIGH_PRIORITY_SCRIPTS = {"commit", "read_decisions"}
"""Few of these run concurrently. Other calls are limited, so they cannot exhaust the pool."""
_FAILOVER_ERRORS = exceptions.ReadOnlyError, exceptions.MasterDownError, TimeoutError
_ACCESS_ERRORS = exceptions.AuthenticationError, exceptions.NoPermissionError

type ScriptArgument = bytes | str | int


class _Script(NamedTuple):
    source: str
    digest: str


class RedisClient:
    """Connects lazily. If `is_cluster` is None, the first connection validates the server."""

    def __init__(self, url: str, database_id: str, *, is_cluster: bool | None = None) -> None:
        self._url = url
        self._database_id = database_id
        self.is_cluster = is_cluster
        create = connections.create_cluster_client if is_cluster else connections.create_node_client
        self._redis: Redis | RedisCluster = create(url)
        self._low_priority_semaphore = asyncio.Semaphore(_MAX_LOW_PRIORITY_CALLS)

    @property
    def partition_count(self) -> int:
        """A cluster's count until `is_cluster` is known: those indices are valid in both cases."""
        return 1 if self.is_cluster is False else CLUSTER_PARTITION_COUNT

    async def detect_topology(self) -> None:
        """Set `is_cluster` if it is None. Raise UserError if the server cannot be used."""
        if self.is_cluster is not None:
            return
        with _translate_errors():
            node_client = connections.create_node_client(self._url)
            try:
                async with asyncio.timeout(connections.TIMEOUT_S):
                    is_cluster = await validate_server(node_client)
            finally:
                await connections.close_client(node_client)
            if is_cluster:
                async with aclosing(connections.create_cluster_client(self._url)) as cluster:
                    await validate_cluster_nodes(cluster)
        if is_cluster and self.is_cluster is None:
            self._redis = connections.create_cluster_client(self._url)
        self.is_cluster = is_cluster

    async def run_script(
        self, name: str, partition: int, *arguments: ScriptArgument, keys: Sequence[str] = ()
    ) -> Any:
        """Run lua/`name`.lua on `partition`, with `keys` from KEYS[2] and `arguments` from ARGV[2].

        `keys` must list every key that the script accesses. While a hash slot is migrating, a
        cluster then rejects the script before it starts, instead of aborting it after a write.
        """
        limiter = nullcontext() if name in _HIGH_PRIORITY_SCRIPTS else self._low_priority_semaphore
        with _translate_errors():
            try:
                async with asyncio.timeout(1.5 * connections.TIMEOUT_S), limiter:
                    if self.is_cluster is None:
                        await self._detect_topology_or_fail()
                    prefix = format_key_prefix(partition % self.partition_count)
                    full_keys = [prefix + key for key in (HEAD_KEY, *keys)]
                    return await self._evaluate_script(
                        _read_scripts()[name],
                        (len(full_keys), *full_keys, self._database_id, *arguments),
                    )
            except _FAILOVER_ERRORS:
                await self._reset_connections()
                raise

    async def preload_scripts(self) -> None:
        """Cache the scripts on the server, which saves their first calls a round trip."""
        with _translate_errors():
            async with asyncio.timeout(connections.TIMEOUT_S):
                for script in _read_scripts().values():
                    await self._redis.script_load(script.source)

    async def close(self) -> None:
        await connections.close_client(self._redis)

    async def _detect_topology_or_fail(self) -> None:
        try:
            await self.detect_topology()
        except StoreUnavailableError:
            raise
        except UserError as error:  # the service has started, so it can only stay degraded
            raise StoreUnavailableError(STORE_NAME, error) from error

    async def _evaluate_script(self, script: _Script, arguments: tuple[Any, ...]) -> Any:
        try:
            return await self._redis.evalsha(script.digest, *arguments)
        except exceptions.NoScriptError:
            # SCRIPT LOAD would be sent to every node of a cluster, and fail if one is down.
            return await self._redis.eval(script.source, *arguments)

    async def _reset_connections(self) -> None:
        """Close the pooled connections, so that new ones resolve the primary's address again."""
        if isinstance(self._redis, Redis):  # a cluster client follows redirections by itself
            pool = self._redis.connection_pool
            await pool.update_active_connections_for_reconnect()  # type: ignore[no-untyped-call]
            await pool.disconnect(inuse_connections=False)


def raise_if_misconfigured(error: StoreUnavailableError) -> None:
    """Raise UserError if `error` is permanent: wrong credentials, or another database's keys."""
    if reason := str(error).partition("FOREIGN ")[2]:
        raise UserError(f"this Redis cannot be used: {reason}") from None
    if isinstance(error.__cause__, _ACCESS_ERRORS):
        raise UserError(f"Redis denied access: {error.__cause__}") from None


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        raise StoreUnavailableError(STORE_NAME, error) from error


@cache
def _read_scripts() -> dict[str, _Script]:
    """Return each script by name, with the prelude inserted after its shebang line."""
    sources = {
        file.name.removesuffix(".lua"): file.read_text(encoding="utf-8")
        for file in (files("service.storage.redis") / "lua").iterdir()
    }
    prelude = sources.pop("prelude")
    sources = {name: source.replace("\n", "\n" + prelude, 1) for name, source in sources.items()}
    return {
        name: _Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
        for name, source in sources.items()
    }
