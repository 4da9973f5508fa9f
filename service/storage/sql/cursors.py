"""The archiver's position in each Redis partition's stream."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from service.storage.sql import bulk
from service.storage.sql.schema import cursors


class StreamCursor(NamedTuple):
    """The last archived entry. The defaults match no entry."""

    epoch: str = "none"
    sequence: int = 0
    entry_token: str = "none"


def load_cursors(connection: Connection) -> dict[int, StreamCursor]:
    """Return the saved cursors by partition."""
    rows = connection.execute(select(cursors))
    return {partition: StreamCursor(*fields) for partition, *fields in rows}


def save_cursor(connection: Connection, partition: int, cursor: StreamCursor) -> None:
    on_conflict = bulk.build_overwrite_clause("epoch", "seq", "link")
    bulk.insert_rows(connection, cursors, [(partition, *cursor)], on_conflict)
