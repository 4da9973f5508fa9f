"""One SQLite or PostgreSQL database: connections, transactions and locks."""

import asyncio
import fcntl
import os
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Self

from sqlalchemy import Connection, inspect, update

from service.domain.errors import StoreUnavailableError, UserError
from service.runtime.tasks import CoalescingRunner
from service.storage.sql.connections import create_sql_engine, translate_errors
from service.storage.sql.schema import installation
from service.storage.sql.url import get_sqlite_path
lazy from service.storage.sql.schema_upgrade import validate_and_upgrade_schema

READ_TIMEOUT_S = 5.0
WRITE_TIMEOUT_S = 10.0
IDLE_TRANSACTION_TIMEOUT = "30s"

type KeepAlive = Callable[[], object]


class Database:
    def __init__(self, url: str) -> None:
        self.sqlite_path = get_sqlite_path(url)
        self.is_healthy = True
        """Whether the last `run_query` succeeded. Optional work is deferred while it is False."""
        self.engine = create_sql_engine(url, WRITE_TIMEOUT_S)
        self.probe_write = CoalescingRunner(lambda: self.run_transaction(_rewrite_installation))
        """Raise StoreUnavailableError unless a write transaction commits."""
        self._read_executor = ThreadPoolExecutor(3, "sql-read")
        self._write_executor = ThreadPoolExecutor(1, "sql-write")

    @classmethod
    def open_existing(cls, url: str) -> Self:
        """Open and migrate a database. Raise UserError if it has no sortucb schema."""
        database = cls(url)
        database.require_schema()
        database.migrate_schema()
        return database

    def require_schema(self) -> None:
        """Raise UserError unless the database has a sortucb schema, of any version."""
        if (path := self.sqlite_path) and not path.exists():
            raise UserError(f"no database at {path}: pass --data-dir or --database-url")
        with self.open_connection() as connection:
            if not inspect(connection).has_table(installation.name):
                raise UserError("this database contains no sortucb tables")

    def migrate_schema(self) -> None:
        """Apply pending migrations. Safe to call from concurrent processes."""
        if path := self.sqlite_path:
            with translate_errors():
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch(mode=0o600)  # it will contain the secret that signs decision ids
            with self._acquire_file_lock("write"), self.open_connection() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with self.open_transaction("schema") as connection:
            validate_and_upgrade_schema(connection)

    def begin_snapshot(self, connection: Connection) -> None:
        """Give all subsequent reads on `connection` snapshot isolation."""
        connection.rollback()
        repeatable_read = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        connection.exec_driver_sql("BEGIN" if self.sqlite_path else repeatable_read)

    @contextmanager
    def open_connection(self) -> Iterator[Connection]:
        """Yield a connection for reads."""
        with translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def open_transaction(
        self, lock_name: str | None = None, partition: int | None = None
    ) -> Iterator[Connection]:
        """Yield a transaction, serialized with those of the same `lock_name` (SQLite: with all).

        Transactions with different values of `partition` run concurrently; None excludes them all.
        """
        if self.sqlite_path:
            # The kernel queues the waiters of a file lock, whereas SQLite's busy handler polls.
            with (
                self._acquire_file_lock("write"),
                self.open_connection() as connection,
                connection.begin(),
            ):
                connection.connection.cursor().execute("BEGIN IMMEDIATE")
                yield connection
        else:
            with self.open_connection() as connection, connection.begin():
                # The server terminates a hung lock holder, which would block all other writers.
                setting = "idle_in_transaction_session_timeout"
                calls = [f"set_config('{setting}', '{IDLE_TRANSACTION_TIMEOUT}', true)"]
                if partition is not None:
                    calls.append(f"pg_advisory_xact_lock_shared({_hash_lock_name(lock_name)})")
                    lock_name = f"{lock_name} {partition}"
                if lock_name:
                    calls.append(f"pg_advisory_xact_lock({_hash_lock_name(lock_name)})")
                connection.exec_driver_sql(f"SELECT {', '.join(calls)}")
                yield connection

    @contextmanager
    def acquire_lock(self, lock_name: str, *, wait: bool = True) -> Iterator[KeepAlive | None]:
        """Hold an interprocess lock across transactions. Without `wait`, yield None if it is held.

        The holder must call the yielded function at least once per IDLE_TRANSACTION_TIMEOUT.
        """
        if self.sqlite_path:
            with self._acquire_file_lock(lock_name, wait=wait) as is_acquired:
                yield (lambda: None) if is_acquired else None
        else:
            with self.open_transaction(lock_name if wait else None) as connection:
                query = f"SELECT pg_try_advisory_xact_lock({_hash_lock_name(lock_name)})"
                is_acquired = wait or bool(connection.exec_driver_sql(query).scalar())
                yield (lambda: connection.exec_driver_sql("SELECT 1")) if is_acquired else None

    async def run_query[T](self, query: Callable[[Connection], T]) -> T:
        """Run `query` on a reader thread, and update `is_healthy`."""
        try:
            result = await _run_in_executor(
                self._read_executor, self.open_connection(), query, READ_TIMEOUT_S
            )
        except StoreUnavailableError:
            self.is_healthy = False
            raise
        self.is_healthy = True
        return result

    async def run_transaction[T](
        self,
        operation: Callable[[Connection], T],
        lock_name: str | None = None,
        partition: int | None = None,
    ) -> T:
        """Run `operation` in a transaction on the writer thread."""
        transaction = self.open_transaction(lock_name, partition)
        return await _run_in_executor(self._write_executor, transaction, operation, WRITE_TIMEOUT_S)

    def close(self) -> None:
        for executor in (self._read_executor, self._write_executor):
            executor.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

    @contextmanager
    def _acquire_file_lock(self, lock_name: str, *, wait: bool = True) -> Iterator[bool]:
        lock_path = f"{self.sqlite_path}.{lock_name}-lock"
        with translate_errors():
            descriptor = os.open(lock_path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            is_acquired = False
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_acquired = True
            yield is_acquired
        finally:
            os.close(descriptor)


async def _run_in_executor[T](
    executor: Executor,
    connection_context: AbstractContextManager[Connection],
    operation: Callable[[Connection], T],
    timeout_s: float,
) -> T:
    def run_operation() -> T:
        with connection_context as connection:
            return operation(connection)

    with translate_errors():
        async with asyncio.timeout(timeout_s):
            return await asyncio.get_running_loop().run_in_executor(executor, run_operation)


def _hash_lock_name(lock_name: str | None) -> int:
    return zlib.crc32(f"sortucb {lock_name}".encode())


def _rewrite_installation(connection: Connection) -> None:
    """Write without a net change. SQLite would skip an update that assigns the same value."""
    for amount in (1, -1):
        connection.execute(update(installation).values(leases=installation.c.leases + amount))
