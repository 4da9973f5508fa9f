"""Applies the migrations, and names the cause if the database is unsuitable."""

import logging

from sqlalchemy import Connection, exc, inspect

from migrations import VERSION_TABLE, upgrade_schema
from service.domain.errors import UserError

logger = logging.getLogger(__name__)

_DUPLICATE_NAME_SQLSTATES = {"42P07", "42710"}


def validate_and_upgrade_schema(connection: Connection) -> None:
    """Migrate in the caller's transaction. Raise UserError if the database cannot be used."""
    if connection.dialect.name == "postgresql":
        _validate_encoding(connection)
    try:
        upgrade_schema(connection)
    except LookupError as error:
        raise UserError(f"{error}: a later release of sortucb wrote it") from None
    except exc.DBAPIError as error:
        reason = str(error.orig).partition("\n")[0]
        sqlstate = getattr(error.orig, "sqlstate", None)
        if sqlstate in _DUPLICATE_NAME_SQLSTATES or reason.endswith("already exists"):
            raise UserError(
                f"another application uses a table name that sortucb needs ({reason}): "
                "use a separate database"
            ) from None
        raise


def _validate_encoding(connection: Connection) -> None:
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
    if encoding == "UTF8":
        return
    message = f"the database's encoding is {encoding}, but ids require UTF-8"
    if not inspect(connection).has_table(VERSION_TABLE):
        raise UserError(f"{message}: create it with ENCODING 'UTF8'")
    # An existing installation still starts, since the ids that it has stored are representable.
    logger.warning("%s: restore a backup into a database with ENCODING 'UTF8'", message)
