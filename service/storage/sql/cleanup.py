"""Frees the statistics of deleted slots. Their decisions, counters and daily counts stay."""

from sqlalchemy import delete, exists, select

from service.storage.sql import schema
from service.storage.sql.database import Database
from service.storage.sql.decisions import open_slot_transaction

PURGED_TABLES = (
    schema.daily_totals,
    schema.daily_context_counts,
    schema.context_values,
    schema.holdout_sums,
    schema.experiment_sums,
    schema.sample_ranges,
    schema.observation_chunks,
    schema.observation_snapshots,
    schema.imports,
)


def purge_deleted_slots(database: Database) -> None:
    """Blocking. Rows that late feedback adds afterwards are deleted by the next call."""
    slots = schema.slots.c
    for table in PURGED_TABLES:
        has_rows = exists().where(table.c.slot_id == slots.id)
        query = select(slots.id).where(slots.deleted_at.is_not(None), has_rows)
        with database.open_connection() as connection:
            slot_ids = connection.scalars(query).all()
        for slot_id in slot_ids:
            with open_slot_transaction(database, slot_id) as connection:
                connection.execute(delete(table).where(table.c.slot_id == slot_id))
