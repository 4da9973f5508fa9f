"""Alembic migrations of the SQL schema. Never edit a released migration: add a new one."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection

VERSION_TABLE = "sortucb_version"


def upgrade_schema(connection: Connection) -> None:
    """Apply pending migrations in the caller's transaction. An unknown version is a LookupError."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise LookupError(f"the database's schema version is unknown ({error})") from error


def is_schema_current(connection: Connection) -> bool:
    """Return True if the database has this release's schema version."""
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    latest_version = ScriptDirectory(Path(__file__).parent).get_current_head()
    return context.get_current_revision() == latest_version
