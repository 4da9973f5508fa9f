"""An in-memory cache of the slots, synchronized with SQL.

Every slot has an entry. A slot's ads and settings are loaded on first use or in the background,
and are then kept up to date and never evicted, so that serving does not depend on SQL.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from service.domain.errors import StoreUnavailableError, UnknownDecisionError, UnknownSlotError
from service.domain.slot import Slot, SlotEntry
from service.runtime.clock import Clock
from service.runtime.tasks import CoalescingRunner
from service.schemas.slots import SlotDefinition
from service.serving.ad_admission import AdAdmission
from service.storage.sql.ads import find_ad_names, find_ad_numbers
from service.storage.sql.database import Database
from service.storage.sql.slot_writes import Precondition, SlotWriter
from service.storage.sql.slots import SlotRepository

_MAX_CACHED_DELETED_SLOTS = 100
_MAX_PRELOADED_ADS = 200_000
_MAX_BATCH_SLOTS, _MAX_BATCH_ADS = 20, 10_000
"""Bound the work of one `preload_slots` call."""


class SlotRegistry:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._repository = SlotRepository(database)
        self._revision = 0
        self.entries_by_id: dict[int, SlotEntry] = {}
        self.entries_by_name: dict[str, SlotEntry] = {}
        self.slots_by_id: dict[int, Slot] = {}
        """The loaded slots. Like the entries, it is mutated in place."""
        self.slots_by_name: dict[str, Slot] = {}
        self._deleted_slots: dict[int, Slot] = {}
        self._stale_ids: set[int] = set()  # of the slots that `refresh` must load
        self._preload_ids: list[int] = []
        self._writer = SlotWriter(database, self.slots_by_id, clock.get_time_ms)
        self.refresh = CoalescingRunner(self._load_changes)
        self._admission = AdAdmission(database, self._writer, self._adopt_slot, clock)
        self.admit_candidates = self._admission.admit_candidates

    async def load_slot(self, name: str) -> Slot:
        """Return the slot's revision in SQL, or the cached one while SQL is unavailable."""
        if name in self.slots_by_name:
            await self.refresh_if_available()
        else:
            await self._refresh_or_fail()
        if name not in self.slots_by_name and (entry := self.entries_by_name.get(name)):
            self._stale_ids.add(entry.id)
            await self.refresh()
        if name not in self.slots_by_name:
            raise UnknownSlotError(name)
        return self.slots_by_name[name]

    async def refresh_if_available(self) -> None:
        """Refresh the cache, or leave it unchanged if SQL is unavailable."""
        with suppress(StoreUnavailableError):
            await self._refresh_or_fail()

    async def read_slot(self, slot_id: int) -> Slot:
        """Return the cached slot, or else read it, even if it is deleted, without caching it."""
        if slot := self.slots_by_id.get(slot_id) or self._deleted_slots.get(slot_id):
            return slot
        if slot := await self._repository.load_slot(slot_id):
            return slot
        raise UnknownDecisionError("the decision's slot is not in the database")

    async def load_slot_including_deleted(self, slot_id: int) -> Slot:
        """Return the latest revision of a slot that a decision refers to."""
        if slot_id in self._deleted_slots:
            return self._deleted_slots[slot_id]
        if slot_id not in self.slots_by_id:
            self._stale_ids.add(slot_id)
        await self._refresh_or_fail()
        return await self.read_slot(slot_id)

    async def load_ad_numbers(self, slot_id: int, names: Collection[str]) -> dict[str, int]:
        """Return the numbers of those of `names` that the slot has ever had."""
        slot = await self.load_slot_including_deleted(slot_id)
        numbers = {name: slot.ad_numbers[name] for name in names if name in slot.ad_numbers}
        if (missing_names := set(names) - numbers.keys()) and not slot.numbering.is_identity:
            numbers |= await self._database.run_query(
                lambda connection: find_ad_numbers(connection, slot_id, missing_names)
            )
        return numbers

    async def load_ad_names(self, slot_id: int, numbers: Collection[int]) -> dict[int, str]:
        """Return the names of the ads with `numbers`, including retired ones."""
        names: dict[int, str] = {}
        if slot := self.slots_by_id.get(slot_id):
            names = {number: name for name, number in slot.ad_numbers.items()}
        if missing_numbers := set(numbers) - names.keys():
            names |= await self._database.run_query(
                lambda connection: find_ad_names(connection, slot_id, missing_numbers)
            )
        return names

    async def preload_slots(self) -> None:
        """Load a batch of unused slots, so that they too can be served during an SQL outage."""
        if not self._preload_ids or self._stale_ids:
            return
        loaded_ad_count = sum(len(slot.ads) for slot in self.slots_by_id.values())
        batch_ad_count = 0
        for _ in range(min(len(self._preload_ids), _MAX_BATCH_SLOTS)):
            entry = self.entries_by_id.get(self._preload_ids.pop())
            if entry and loaded_ad_count + batch_ad_count + entry.ad_count <= _MAX_PRELOADED_ADS:
                self._stale_ids.add(entry.id)
                if (batch_ad_count := batch_ad_count + entry.ad_count) > _MAX_BATCH_ADS:
                    break
        if self._stale_ids:
            await self.refresh()

    async def define_slot(
        self, name: str, definition: SlotDefinition, precondition: Precondition | None = None
    ) -> Slot:
        """Create the slot, or replace its definition."""
        return await self._adopt_slot(
            await self._writer.define_slot(name, definition, precondition)
        )

    async def update_slot(self, name: str, transform: Callable[[Slot], Slot]) -> Slot:
        """Apply `transform` to the slot's latest revision, in one transaction."""
        return await self._adopt_slot(
            await self._writer.update_slot(name, lambda _, slot: transform(slot))
        )

    async def delete_slot(self, name: str, precondition: Precondition = lambda slot: None) -> None:
        def mark_deleted(slot: Slot) -> Slot:
            precondition(slot)
            return replace(slot, deleted=True)

        await self.update_slot(name, mark_deleted)

    async def _adopt_slot(self, slot: Slot) -> Slot:
        """Cache a slot that this process has written."""
        self._stale_ids.add(slot.id)
        await self.refresh()
        return slot

    async def _refresh_or_fail(self) -> None:
        """Refresh the cache. If SQL is known to be unavailable, fail without a timeout."""
        if not self._database.is_healthy:
            raise StoreUnavailableError("the database", "the last query failed")
        await self.refresh()

    async def _load_changes(self) -> None:
        changes = await self._repository.load_changes(self._revision)
        self._revision = changes.revision
        for slot_id in changes.deleted_ids:
            self._remove_slot(slot_id)
        for entry in changes.entries:
            if entry.id not in self.entries_by_id:
                self._preload_ids.append(entry.id)
            self.entries_by_id[entry.id] = self.entries_by_name[entry.name] = entry
            if (slot := self.slots_by_id.get(entry.id)) and slot.revision < entry.revision:
                self._stale_ids.add(entry.id)
        for slot_id in list(self._stale_ids):
            if slot := await self._repository.load_slot(slot_id, self.slots_by_id.get(slot_id)):
                self._cache_slot(slot)
            self._stale_ids.discard(slot_id)

    def _cache_slot(self, slot: Slot) -> None:
        if slot.deleted:
            self._remove_slot(slot.id)
            items = [*self._deleted_slots.items(), (slot.id, slot)]
            self._deleted_slots = dict(items[-_MAX_CACHED_DELETED_SLOTS:])
        elif slot.id in self.entries_by_id:
            self.slots_by_id[slot.id] = self.slots_by_name[slot.name] = slot

    def _remove_slot(self, slot_id: int) -> None:
        if entry := self.entries_by_id.pop(slot_id, None):
            del self.entries_by_name[entry.name]
            self.slots_by_id.pop(slot_id, None)
            self.slots_by_name.pop(entry.name, None)
            self._admission.remove_slot(slot_id)
