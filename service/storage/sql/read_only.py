"""Access to an SQLite database in a read-only directory, through a copy."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from service.domain.errors import UserError
from service.storage.sql.url import SQLITE_FILE_NAME, get_sqlite_path, resolve_database_url


def resolve_writable_url(database_url: str, copy_directory: Path) -> str:
    """Return `database_url` or, if it is a read-only SQLite file, the URL of a consistent copy.

    Opening a database creates its lock and write-ahead log files, and may migrate it.
    """
    path = get_sqlite_path(database_url)
    if path is None or not path.exists():
        return database_url
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        return database_url
    copy_path = copy_directory / SQLITE_FILE_NAME
    if Path(f"{path}-shm").exists():  # a service may be writing
        try:
            with (
                closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source,
                closing(sqlite3.connect(copy_path)) as destination,
            ):
                source.backup(destination)
        except sqlite3.Error as error:
            raise UserError(f"cannot read {path}: {error}") from None
    else:
        shutil.copyfile(path, copy_path)
        if Path(f"{path}-wal").exists():
            shutil.copyfile(f"{path}-wal", f"{copy_path}-wal")
    return resolve_database_url(None, copy_directory)
