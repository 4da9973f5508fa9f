"""The SQL steps of merging retired ads' counters. sql/ads.py describes `retention`."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, select, update

from service.schemas import limits
from service.storage.sql.counters import increment_counters
from service.storage.sql.schema import ads, counters, slots


def find_slots_to_merge(connection: Connection) -> set[int]:
    """Return the non-deleted slots with surplus retired ads, or with an unfinished merge."""
    is_present = ads.c.slot_id.in_(select(slots.c.id).where(slots.c.deleted_at.is_(None)))
    slot_ids = select(ads.c.slot_id).where(is_present).group_by(ads.c.slot_id)
    with_surplus = slot_ids.where(ads.c.retention == "retired").having(
        func.count() > limits.MAX_RETIRED_ADS
    )
    unfinished = slot_ids.where(ads.c.retention == "merging")
    return {*connection.scalars(with_surplus), *connection.scalars(unfinished)}


def begin_merge(connection: Connection, slot_id: int, removed_before_ms: int) -> Sequence[int]:
    """Mark the surplus retired ads, and return the numbers of all that are being merged."""
    in_slot = ads.c.slot_id == slot_id
    surplus_ads = (
        select(ads.c.ad)
        .where(in_slot, ads.c.retention == "retired")
        .order_by(ads.c.removed_at.desc(), ads.c.ad.desc())
        .offset(limits.MAX_RETIRED_ADS)
    )
    is_mergeable = ads.c.ad.in_(surplus_ads) & (ads.c.removed_at < removed_before_ms)
    connection.execute(update(ads).where(in_slot, is_mergeable).values(retention="merging"))
    return connection.scalars(select(ads.c.ad).where(in_slot, ads.c.retention == "merging")).all()


def finish_merge(connection: Connection, slot_id: int, numbers: Sequence[int]) -> None:
    statement = update(ads).where(ads.c.slot_id == slot_id, ads.c.ad.in_(numbers))
    connection.execute(statement.values(retention="merged"))


def move_counters(
    connection: Connection, slot_id: int, source_keys: list[int], target_keys: list[int]
) -> None:
    """Add each source counter to its target and delete it. Requires the history lock."""
    in_slot = counters.c.slot_id == slot_id
    deletion = delete(counters).where(in_slot, counters.c.key.in_(source_keys))
    targets = dict(zip(source_keys, target_keys, strict=True))
    amounts: dict[tuple[int, int], int] = defaultdict(int)
    for key, value in connection.execute(deletion.returning(counters.c.key, counters.c.value)):
        amounts[slot_id, targets[key]] += value
    increment_counters(connection, amounts)
