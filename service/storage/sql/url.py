"""Validation and normalization of database URLs."""

from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from service.domain.errors import UserError

SQLITE_FILE_NAME = "sortucb.db"


def resolve_database_url(database_url: str | None, data_dir: Path) -> str:
    """Return the SQLAlchemy URL for `database_url`, or for the SQLite file in `data_dir`."""
    if not database_url:
        return _format_sqlite_url(data_dir.resolve() / SQLITE_FILE_NAME)
    try:
        url = make_url(database_url)
    except ArgumentError, ValueError:
        url = URL.create("invalid")
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql") and "@" not in f"{url.host}{url.database}":
        return url.set(drivername="postgresql+psycopg").render_as_string(hide_password=False)
    if backend == "sqlite" and url.database and url.database != ":memory:":
        return _format_sqlite_url(Path(url.database).resolve())
    # The message omits the URL: any part of a malformed URL can contain the password.
    raise UserError(
        "the database URL must be postgresql://USER:PASSWORD@HOST/NAME, with the password "
        "percent-encoded, or sqlite:///FILE"
    )


def get_sqlite_path(database_url: str) -> Path | None:
    """Return the file of a resolved SQLite URL, or None for PostgreSQL."""
    url = make_url(database_url)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def _format_sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()
