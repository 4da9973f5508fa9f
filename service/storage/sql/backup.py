"""Writes a consistent copy of a database that is in use."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from psycopg.conninfo import make_conninfo
from sqlalchemy import URL

from migrations import is_schema_current
from service.domain.errors import UserError
from service.storage.sql.cursors import load_cursors
from service.storage.sql.database import Database


def require_archive_target(database: Database) -> None:
    """Raise UserError unless Redis can be archived into `database` without a migration."""
    with database.open_connection() as connection:
        if not is_schema_current(connection):
            raise UserError("the schema is that of another release")
        if not load_cursors(connection):
            raise UserError("the service last ran without Redis")


def write_backup(database: Database, output_path: Path) -> None:
    """Create `output_path`, an SQLite database or a pg_dump archive, once it is complete."""
    if os.path.lexists(output_path):
        raise UserError(f"{output_path} already exists: a backup never overwrites a file")
    try:
        with TemporaryDirectory(prefix=".sortucb-backup-", dir=output_path.parent) as directory:
            temporary_path = Path(directory, "backup").resolve()
            temporary_path.touch(mode=0o600)  # it will contain the secret that signs decision ids
            if database.sqlite_path:
                with database.open_connection() as connection:
                    connection.exec_driver_sql("VACUUM INTO ?", (str(temporary_path),))
            else:
                _run_pg_dump(database.engine.url, temporary_path)
            with temporary_path.open("rb") as backup_file:
                os.fsync(backup_file)
            temporary_path.rename(output_path)
    except OSError as error:
        raise UserError(f"cannot write {output_path}: {error.strerror}") from None


def _run_pg_dump(url: URL, output_path: Path) -> None:
    # Command lines are visible to other users, so the password is passed in the environment.
    password = url.password or url.query.get("password")
    environment = os.environ | ({"PGPASSWORD": str(password)} if password else {})
    options: dict[str, Any] = url.translate_connect_args(username="user", database="dbname")
    options.update(url.query, password=None)
    connection_string = make_conninfo(**options)
    command = ["pg_dump", "--format=custom", f"--file={output_path}", connection_string]
    try:
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    except FileNotFoundError:
        raise UserError("pg_dump is not on PATH: install the PostgreSQL client tools") from None
    if result.returncode:
        raise UserError(" ".join(result.stderr.split()))
