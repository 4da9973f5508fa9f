"""Bounds a slot's counters under churn: those of long-retired ads are merged into one sum.

Each step is idempotent, so a merge that is interrupted or runs twice at once loses nothing.
"""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import batched

import numpy as np

from policy_core.domain.ad_numbering import AD_FIELD_COUNT, PLACEHOLDER_FIELD, replace_ad_fields
from policy_core.domain.cells import decode_cell_key
from policy_core.numeric.arrays import Ints
from service.domain.counters import CLICKS, KIND_MASK
from service.domain.decision import MIN_RETENTION_MS
from service.runtime.clock import Clock
from service.storage.base import CounterCursor, Store
from service.storage.redis.store import RedisStore
from service.storage.sql import decisions, retired_ads, slot_writes
from service.storage.sql.database import Database
from service.storage.sql.slots import SlotRepository
from service.storage.sql.store import SqlStore

_BATCH_SIZE = 1000


async def merge_retired_counters(database: Database, store: Store, clock: Clock) -> None:
    """Merge the counters of the ads beyond MAX_RETIRED_ADS whose decisions can no longer change."""
    for slot_id in await database.run_query(retired_ads.find_slots_to_merge):
        slot = await SlotRepository(database).load_slot(slot_id)
        assert slot is not None
        delay_s = slot.settings.feedback_window_s + await store.get_archive_lag_s()
        cutoff_ms = clock.get_time_ms() - int(delay_s * 1000) - MIN_RETENTION_MS
        begin_merge = partial(retired_ads.begin_merge, slot_id=slot_id, removed_before_ms=cutoff_ms)
        if numbers := await database.run_transaction(begin_merge, slot_writes.WRITE_LOCK):
            await _merge_ads(database, store, slot_id, numbers)


async def _merge_ads(
    database: Database, store: Store, slot_id: int, numbers: Sequence[int]
) -> None:
    fields = np.array(numbers) % AD_FIELD_COUNT
    partition = slot_id % decisions.LOCK_PARTITION_COUNT
    # SQL goes first, so that a rebuild of Redis in between cannot restore the counters.
    async for sources, targets in _list_moves(SqlStore(database), slot_id, fields):
        move = partial(
            retired_ads.move_counters, slot_id=slot_id, source_keys=sources, target_keys=targets
        )
        await database.run_transaction(move, decisions.WRITE_LOCK, partition)
    if isinstance(store, RedisStore):
        async for sources, targets in _list_moves(store, slot_id, fields):
            await store.move_counters(slot_id, sources, targets)
    for batch in batched(numbers, _BATCH_SIZE, strict=False):
        finish = partial(retired_ads.finish_merge, slot_id=slot_id, numbers=batch)
        await database.run_transaction(finish, slot_writes.WRITE_LOCK)


async def _list_moves(
    store: Store, slot_id: int, ad_fields: Ints
) -> AsyncIterator[tuple[list[int], list[int]]]:
    """Yield batches of the counter keys with `ad_fields`, and the placeholder's key for each."""
    pages = [await store.read_counters(slot_id, CounterCursor())]
    while not pages[-1].is_complete:
        pages.append(await store.read_counters(slot_id, pages[-1].cursor))
    keys = np.unique(np.concatenate([page.keys for page in pages]))
    keys = keys[(keys & KIND_MASK <= CLICKS) & np.isin(decode_cell_key(keys)[0], ad_fields)]
    for start in range(0, len(keys), _BATCH_SIZE):
        sources = keys[start : start + _BATCH_SIZE]
        yield sources.tolist(), replace_ad_fields(sources, PLACEHOLDER_FIELD).tolist()
