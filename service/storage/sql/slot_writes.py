"""Writes slots to SQL. A write reads only the slot that it changes."""

from collections.abc import Callable, Mapping

from sqlalchemy import Connection, func, select, update

from service.domain.errors import InvalidRequestError, UnknownSlotError
from service.domain.slot import Slot
from service.schemas.limits import MAX_SLOTS
from service.schemas.slots import SlotDefinition, SlotSettings
from service.storage.sql import bulk
from service.storage.sql.ads import write_ads
from service.storage.sql.database import Database
from service.storage.sql.schema import classes, installation, slot_revisions, slots
from service.storage.sql.slots import find_slot_id, load_slot

WRITE_LOCK = "slots"

type Precondition = Callable[[Slot | None], None]
"""Raises if the stored slot, or its absence, does not allow the write."""

type SlotWriteConnection = Connection
"""The open transaction that a transform may pass to other storage functions."""


class SlotWriter:
    def __init__(
        self, database: Database, known_slots: Mapping[int, Slot], get_time_ms: Callable[[], int]
    ) -> None:
        """`known_slots` has earlier revisions by id, whose unchanged ads are not read again."""
        self._database = database
        self._known_slots = known_slots
        self._get_time_ms = get_time_ms

    async def define_slot(
        self, name: str, definition: SlotDefinition, precondition: Precondition | None = None
    ) -> Slot:
        def write_definition(connection: Connection) -> Slot:
            slot = self._load_slot(connection, name)
            if precondition:
                precondition(slot)
            slot = slot or _create_empty_slot(connection, name, definition.settings)
            return _write_slot(
                connection, slot, slot.apply_definition(definition), self._get_time_ms()
            )

        return await self._database.run_transaction(write_definition, WRITE_LOCK)

    async def update_slot(
        self, name: str, transform: Callable[[SlotWriteConnection, Slot], Slot]
    ) -> Slot:
        def write_update(connection: Connection) -> Slot:
            if (slot := self._load_slot(connection, name)) is None:
                raise UnknownSlotError(name)
            return _write_slot(connection, slot, transform(connection, slot), self._get_time_ms())

        return await self._database.run_transaction(write_update, WRITE_LOCK)

    def _load_slot(self, connection: Connection, name: str) -> Slot | None:
        if (slot_id := find_slot_id(connection, name)) is None:
            return None
        return load_slot(connection, slot_id, self._known_slots.get(slot_id))


def _create_empty_slot(connection: Connection, name: str, settings: SlotSettings) -> Slot:
    """Return a slot with an unused id and revision 0, which `_write_slot` inserts."""
    last_id = connection.scalar(select(func.max(slots.c.id))) or 0
    count_query = select(func.count()).where(slots.c.deleted_at.is_(None))
    if last_id >= MAX_SLOTS and connection.execute(count_query).scalar_one() >= MAX_SLOTS:
        raise InvalidRequestError(f"a service holds at most {MAX_SLOTS} slots")
    return Slot(last_id + 1, name, 0, settings)


def _write_slot(connection: Connection, old: Slot, new: Slot, now_ms: int) -> Slot:
    """Write the rows in which `new` differs from the stored `old`, and return the stored slot."""
    has_new_settings = not old.revision or old.settings != new.settings
    if not has_new_settings and (old.ads, old.deleted) == (new.ads, new.deleted):
        return old
    increment = update(installation).values(revision=installation.c.revision + 1)
    revision = connection.execute(increment.returning(installation.c.revision)).scalar_one()
    deleted_at = now_ms if new.deleted else None
    slot_row = (new.id, new.name, revision, now_ms, deleted_at, new.settings.policy, new.ad_count)
    on_conflict = bulk.build_overwrite_clause("revision", "deleted_at", "policy", "ad_count")
    bulk.insert_rows(connection, slots, [slot_row], on_conflict)
    if has_new_settings:
        settings_row = (new.id, revision, new.settings.model_dump_json())
        bulk.insert_rows(connection, slot_revisions, [settings_row])
    class_rows = [(new.id, index, name) for index, name in enumerate(new.classes, start=1)]
    bulk.insert_rows(connection, classes, class_rows[len(old.classes) :])
    write_ads(connection, old, new, revision, now_ms)
    stored_slot = load_slot(connection, new.id, old)
    assert stored_slot is not None
    return stored_slot
