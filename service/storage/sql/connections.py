"""The connection settings of SQLite and PostgreSQL, and the translation of their errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Engine, create_engine, event, exc, make_url

from service.domain.errors import StoreUnavailableError
from service.storage.sql.url import get_sqlite_path

_POSTGRESQL_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000}


def create_sql_engine(url: str, busy_timeout_s: float) -> Engine:
    """Return an engine for the resolved `url`. `busy_timeout_s` applies to SQLite's locks."""
    if get_sqlite_path(url):
        engine = create_engine(url, connect_args={"timeout": busy_timeout_s}, hide_parameters=True)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    url_options = make_url(url).query
    options: dict[str, Any] = {
        name: value for name, value in _POSTGRESQL_DEFAULTS.items() if name not in url_options
    }
    # A prepared statement belongs to one server connection, which PgBouncer reassigns.
    options |= {"prepare_threshold": None, "client_encoding": "utf8"}
    return create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error, OSError) as error:
        raise StoreUnavailableError("the database", getattr(error, "orig", error)) from error


def _configure_sqlite(connection: sqlite3.Connection, connection_record: object) -> None:
    connection.isolation_level = None  # `Database.open_transaction` issues BEGIN explicitly
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync does not flush the drive's cache
    connection.execute("PRAGMA cache_size = -16000")
