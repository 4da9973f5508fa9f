"""The installation's identity, and its link to Redis. These calls block: use them at startup."""

from dataclasses import dataclass, field

from sqlalchemy import delete, select

from service.storage.sql.database import Database
from service.storage.sql.schema import cursors, installation


@dataclass(frozen=True)
class InstallationIdentity:
    id: str
    secret: bytes = field(repr=False)
    """The key that signs decision ids."""


class InstallationRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def load_identity(self) -> InstallationIdentity:
        with self._database.open_connection() as connection:
            row = connection.execute(select(installation)).one()
        return InstallationIdentity(row.id, row.secret)

    def detach_redis(self) -> None:
        """Delete the stream cursors before SQL-only writes, so that Redis is rebuilt on reuse."""
        with self._database.open_transaction() as connection:
            connection.execute(delete(cursors))
