"""Reads slots from SQL. Every write increments a global revision, so readers load only changes."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from service.domain.slot import Slot, SlotEntry
from service.schemas.slots import SlotSettings
from service.storage.sql.ads import load_ads
from service.storage.sql.database import Database
from service.storage.sql.schema import classes, installation, slot_revisions, slots

_SELECT_REVISION = select(installation.c.revision)
_SELECT_ENTRIES = select(*(slots.c[name] for name in SlotEntry._fields), slots.c.deleted_at)


class SlotChanges(NamedTuple):
    revision: int
    entries: list[SlotEntry]
    """Of the slots that were created or changed."""
    deleted_ids: list[int]


class SlotRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load_changes(self, known_revision: int) -> SlotChanges:
        """Return the changes since the global revision `known_revision`."""

        def read_changes(connection: Connection) -> SlotChanges:
            changes = SlotChanges(connection.execute(_SELECT_REVISION).scalar_one(), [], [])
            if changes.revision != known_revision:
                is_changed, is_present = (
                    slots.c.revision > known_revision,
                    slots.c.deleted_at.is_(None),
                )
                query = _SELECT_ENTRIES.where(is_changed if known_revision else is_present)
                for *fields, deleted_at in connection.execute(query.order_by(slots.c.id)):
                    if deleted_at is None:
                        changes.entries.append(SlotEntry(*fields))
                    else:
                        changes.deleted_ids.append(fields[0])
            return changes

        return await self._database.run_query(read_changes)

    async def load_slot(self, slot_id: int, known: Slot | None = None) -> Slot | None:
        def read_slot(connection: Connection) -> Slot | None:
            self._database.begin_snapshot(connection)
            return load_slot(connection, slot_id, known)

        return await self._database.run_query(read_slot)


def find_slot_id(connection: Connection, name: str) -> int | None:
    """Return the id of the non-deleted slot `name`."""
    query = select(slots.c.id).where(slots.c.name == name, slots.c.deleted_at.is_(None))
    slot_id: int | None = connection.scalar(query)
    return slot_id


def load_slot(connection: Connection, slot_id: int, known: Slot | None = None) -> Slot | None:
    """Return the latest revision of a slot, even if it is deleted, reusing an earlier `known`.

    Requires a snapshot or the write lock, since it runs several queries.
    """
    row = connection.execute(select(slots).where(slots.c.id == slot_id)).first()
    if row is None:
        return None
    if known and known.revision == row.revision:
        return known
    settings_query = (
        select(slot_revisions.c.settings)
        .where(slot_revisions.c.slot_id == slot_id)
        .where(slot_revisions.c.revision > (known.revision if known else 0))
        .order_by(slot_revisions.c.revision.desc())
        .limit(1)
    )
    settings_json = connection.scalar(settings_query)
    if known and settings_json is None:
        settings, class_names = known.settings, known.classes
    else:
        settings = SlotSettings.model_validate_json(settings_json)
        class_query = select(classes.c.name).where(classes.c.slot_id == slot_id)
        class_names = tuple(connection.scalars(class_query.order_by(classes.c.cls)))
    ads = load_ads(connection, slot_id, known)
    return Slot(
        slot_id, row.name, row.revision, settings, ads, class_names, row.deleted_at is not None
    )


def load_deletion_flags(connection: Connection) -> dict[int, bool]:
    """Return, for every slot id, whether the slot is deleted."""
    rows = connection.execute(select(slots.c.id, slots.c.deleted_at))
    return {slot_id: deleted_at is not None for slot_id, deleted_at in rows}
