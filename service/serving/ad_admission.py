"""`add_unknown_ads`: candidates join a slot in batches, and leave it when they go unseen."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.runtime.tasks import FailureLogger, spawn_task
from service.schemas import limits
from service.storage.sql.ads import find_unseen_ads, mark_ads_seen
from service.storage.sql.database import Database
from service.storage.sql.slot_writes import SlotWriteConnection, SlotWriter

ADMISSION_TIMEOUT_S = 0.25
"""How long a request waits for its unknown candidates to be saved."""
UNSEEN_AD_TTL_S = 7 * 86_400
FULL_SLOT_UNSEEN_AD_TTL_S = 3600
"""In a full slot, a new ad replaces one that has been unseen for this long."""
SEEN_FLUSH_INTERVAL_S = 600
RETRY_INTERVAL_S = 5.0
"""How long a slot admits no ads after a write that failed or found it full."""


@dataclass(eq=False)
class _AdmissionState:
    flush_at: float
    retry_at: float = 0.0
    seen_names: set[str] = field(default_factory=set)
    """The slot's ads that were candidates since the last flush."""
    new_names: set[str] = field(default_factory=set)
    next_write: asyncio.Task[Slot | None] | None = None
    write_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class AdAdmission:
    def __init__(
        self,
        database: Database,
        writer: SlotWriter,
        adopt_slot: Callable[[Slot], Awaitable[Slot]],
        clock: Clock,
    ) -> None:
        self._database = database
        self._writer = writer
        self._adopt_slot = adopt_slot
        self._clock = clock
        self._states: dict[int, _AdmissionState] = {}  # by slot id
        self._failure_logger = FailureLogger("adding unknown ads")

    async def admit_candidates(self, slot: Slot, names: Collection[str]) -> Slot:
        """Return a revision with all of `names`, or `slot` if none is saved within the timeout."""
        now = self._clock.get_time()
        if (state := self._states.get(slot.id)) is None:
            state = self._states[slot.id] = _AdmissionState(now + SEEN_FLUSH_INTERVAL_S)
        inactive_names = set(names).difference(slot.active_ad_indices)
        state.seen_names.update(slot.ad_indices.keys() & names if inactive_names else names)
        new_names = [name for name in inactive_names if not slot.has_ad(name)]
        can_write = now >= state.retry_at and self._database.is_healthy
        if not (can_write and (new_names or now >= state.flush_at)):
            return slot
        state.new_names.update(new_names[: limits.MAX_ADS - len(state.new_names)])
        write = state.next_write = state.next_write or spawn_task(self._write_batch(slot, state))
        if new_names:
            await asyncio.wait([write], timeout=ADMISSION_TIMEOUT_S)
        if new_names and not write.done():  # later requests do not wait for a stalled write
            state.retry_at = now + RETRY_INTERVAL_S
        return (write.done() and write.result()) or slot

    def remove_slot(self, slot_id: int) -> None:
        self._states.pop(slot_id, None)

    async def _write_batch(self, slot: Slot, state: _AdmissionState) -> Slot | None:
        """Save the names that were collected while the previous batch was being written."""
        async with state.write_lock:
            now = self._clock.get_time()
            new_names, state.new_names, state.next_write = state.new_names, set(), None
            seen_names: set[str] = set()
            may_evict = slot.ad_count + len(new_names) > limits.MAX_ADS
            if may_evict or now >= state.flush_at or len(state.seen_names) > 2 * limits.MAX_ADS:
                seen_names, state.seen_names = state.seen_names, seen_names
                state.flush_at = now + SEEN_FLUSH_INTERVAL_S
            try:
                transform = partial(_apply_batch, new_names, seen_names, now)
                slot = await self._adopt_slot(await self._writer.update_slot(slot.name, transform))
            except Exception as error:
                self._failure_logger.record_failure(error)
                state.seen_names |= seen_names
                state.retry_at = self._clock.get_time() + RETRY_INTERVAL_S
                return None
            self._failure_logger.record_success()
            state.retry_at = 0.0 if all(map(slot.has_ad, new_names)) else now + RETRY_INTERVAL_S
            return slot


def _apply_batch(
    new_names: set[str],
    seen_names: set[str],
    now: float,
    connection: SlotWriteConnection,
    slot: Slot,
) -> Slot:
    if not slot.settings.add_unknown_ads:
        return slot
    seen_numbers = [slot.ad_numbers[name] for name in seen_names if slot.has_ad(name)]
    mark_ads_seen(connection, slot.id, seen_numbers, int(now * 1000))
    added_names = sorted(name for name in new_names if not slot.has_ad(name))
    removed_names: list[str] = []
    if seen_names:
        removed_names = find_unseen_ads(connection, slot.id, int((now - UNSEEN_AD_TTL_S) * 1000))
    surplus_count = slot.ad_count + len(added_names) - limits.MAX_ADS
    if surplus_count > len(removed_names):
        cutoff_ms = int((now - FULL_SLOT_UNSEEN_AD_TTL_S) * 1000)
        removed_names = find_unseen_ads(connection, slot.id, cutoff_ms)[:surplus_count]
    if removed_names:
        slot = slot.remove_ads(removed_names)
    return slot.add_automatic_ads(added_names[: limits.MAX_ADS - slot.ad_count])
