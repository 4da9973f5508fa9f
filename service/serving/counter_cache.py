"""An in-process copy of one slot's counters, updated by incremental reads."""

import asyncio
from collections.abc import Callable

import numpy as np

from policy_core.domain.ad_numbering import PLACEHOLDER_FIELD
from policy_core.domain.cells import decode_cell_key
from policy_core.domain.counts import EMPTY_COUNTS
from policy_core.numeric.arrays import Ints, find_key_indices
from service.domain.counter_snapshot import CounterSnapshot, decode_counters
from service.storage.base import CounterCursor, CounterPage, Store


class CounterCache:
    def __init__(self, store: Store, slot_id: int) -> None:
        self._store = store
        self._slot_id = slot_id
        self._lock = asyncio.Lock()
        self._cursor = CounterCursor()
        self._checksum: int | None = None
        self._keys: Ints = np.zeros(0, dtype=np.int64)  # [counters], ascending
        self._values: Ints = np.zeros(0, dtype=np.int64)  # [counters]
        self.snapshot = CounterSnapshot(EMPTY_COUNTS, {})

    async def refresh(self, on_response: Callable[[], None] = lambda: None) -> CounterSnapshot:
        """Read all changed counters. Call `on_response` after the first page of each read."""
        async with self._lock:
            for cursor in (self._cursor, CounterCursor()):  # incremental, then full if needed
                pages = [await self._store.read_counters(self._slot_id, cursor)]
                on_response()
                while not pages[-1].is_complete:
                    pages.append(await self._store.read_counters(self._slot_id, pages[-1].cursor))
                if (pages[-1].cursor, pages[-1].checksum) == (self._cursor, self._checksum):
                    break
                if await asyncio.to_thread(self._apply_pages, cursor, pages):
                    break
            return self.snapshot

    def _apply_pages(self, start_cursor: CounterCursor, pages: list[CounterPage]) -> bool:
        """Return False if counters read earlier were lost, or merged into the placeholder's."""
        cursor, checksum = pages[-1].cursor, pages[-1].checksum
        newest_first = [page for page in reversed(pages) if page.cursor.epoch == cursor.epoch]
        all_keys = np.concatenate([page.keys for page in newest_first])
        keys, newest_indices = np.unique(all_keys, return_index=True)
        values = np.concatenate([page.values for page in newest_first])[newest_indices]
        if cursor.epoch == start_cursor.epoch:
            if (decode_cell_key(keys)[0] == PLACEHOLDER_FIELD).any():
                return False
            keys, values = _upsert_counters(self._keys, self._values, keys, values)
            if checksum not in (None, values.sum()):
                return False
        self.snapshot = decode_counters(keys, values, self.snapshot.counts.cells)
        self._cursor, self._checksum, self._keys, self._values = cursor, checksum, keys, values
        return True


def _upsert_counters(
    keys: Ints, values: Ints, new_keys: Ints, new_values: Ints
) -> tuple[Ints, Ints]:
    """Return the union of two counter sets with ascending keys. `new_values` take precedence."""
    indices = find_key_indices(new_keys, keys)
    is_added = indices == len(keys)
    values = values.copy()
    values[indices[~is_added]] = new_values[~is_added]
    if not is_added.any():
        return keys, values
    insertion_indices = keys.searchsorted(new_keys[is_added])
    return (
        np.insert(keys, insertion_indices, new_keys[is_added]),
        np.insert(values, insertion_indices, new_values[is_added]),
    )
