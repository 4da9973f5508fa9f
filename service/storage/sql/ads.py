"""The `ads` table: ad numbers, and the retirement of removed ads.

`retention` says what is kept of an ad besides its row and its history:

    loaded    it is in `Slot.ads`
    retired   only its counters, which apply again if it is added again
    merging   its counters are being added to the placeholder's; its name is free for a new ad
    merged    nothing, so a new ad may have the same number modulo AD_FIELD_COUNT
"""

from collections.abc import Collection, Iterator
from itertools import batched, count
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, func, select, update

from policy_core.domain.ad_numbering import AD_FIELD_COUNT, PLACEHOLDER_FIELD
from service.domain.ad import RETIRED_ADS_PLACEHOLDER, Ad, AdStatus
from service.domain.errors import InvalidRequestError
from service.domain.slot import Slot
from service.schemas import limits
from service.storage.sql import bulk
from service.storage.sql.schema import ad_revisions, ads

MAX_BOUND_PARAMETERS = 10_000
_STATUSES: dict[str, AdStatus] = {status: status for status in get_args(AdStatus.__value__)}
"""So that all ads share three strings."""
_UNLOADED_RETENTIONS = "retired", "merging", "merged"
_SELECT_ADS = select(
    ads.c.name, ads.c.value, ads.c.status, ads.c.ad_group, ads.c.ad, ads.c.seen_at.is_not(None)
)
_OVERWRITE_AD = bulk.build_overwrite_clause(
    "value", "status", "revision", "ad_group", "seen_at", "removed_at", "retention"
)


def load_ads(connection: Connection, slot_id: int, known: Slot | None) -> tuple[Ad, ...]:
    """Return `Slot.ads`. Those that have not changed are taken from the earlier `known`."""
    base_ads, after_revision = (known.ads, known.revision) if known else ((), 0)
    newly_retired = select(ads.c.ad).where(
        _filter_ads(slot_id, _UNLOADED_RETENTIONS, after_revision)
    )
    if connection.scalar(newly_retired.limit(1)) is not None:
        base_ads, after_revision = (RETIRED_ADS_PLACEHOLDER,), 0
    rows = connection.execute(_SELECT_ADS.where(_filter_ads(slot_id, ["loaded"], after_revision)))
    ads_by_number: dict[Any, Ad] = {ad.number: ad for ad in base_ads} | {
        number: Ad(name, value, _STATUSES[status], group, number, is_automatic)
        for name, value, status, group, number, is_automatic in rows
    }
    return tuple(ads_by_number[number] for number in sorted(ads_by_number))


def write_ads(connection: Connection, old: Slot, new: Slot, revision: int, now_ms: int) -> None:
    """Write the ads of `new` that differ from those of `old`, and retire surplus removed ads."""
    changed_ads = [ad for ad, old_ad in zip(new.ads, old.ads, strict=False) if ad != old_ad]
    changed_ads += _assign_numbers(connection, old, new.ads[len(old.ads) :])
    ad_rows, revision_rows = [], []
    for name, value, status, group, number, is_automatic in changed_ads:
        times = now_ms if is_automatic else None, now_ms if status == "removed" else None
        ad_rows.append((new.id, number, name, value, status, revision, group, *times, "loaded"))
        revision_rows.append((new.id, number, revision, value, status, group))
    bulk.insert_rows(connection, ads, ad_rows, _OVERWRITE_AD)
    bulk.insert_rows(connection, ad_revisions, revision_rows)
    removed_count = len(new.ads) - new.ad_count - (not old.numbering.is_identity)
    if removed_count > limits.MAX_LOADED_REMOVED_ADS:
        # Half are retired at once, because each retirement changes the indices of the others.
        oldest_ads = (
            select(ads.c.ad)
            .where(_filter_ads(new.id, ["loaded"]), ads.c.status == "removed")
            .order_by(ads.c.revision, ads.c.ad)
            .limit(removed_count - limits.MAX_LOADED_REMOVED_ADS // 2)
        )
        retirement = update(ads).where(ads.c.slot_id == new.id, ads.c.ad.in_(oldest_ads))
        connection.execute(retirement.values(retention="retired", revision=revision))


def find_ad_numbers(
    connection: Connection, slot_id: int, names: Collection[str], *filters: ColumnElement[bool]
) -> dict[str, int]:
    """Return the latest number of each of `names` that the slot has ever had."""
    rows = _select_matching(connection, slot_id, ads.c.name, names, *filters)
    return {name: number for number, name in sorted(rows)}


def find_ad_names(connection: Connection, slot_id: int, numbers: Collection[int]) -> dict[int, str]:
    return dict(_select_matching(connection, slot_id, ads.c.ad, numbers))


def mark_ads_seen(
    connection: Connection, slot_id: int, numbers: Collection[int], now_ms: int
) -> None:
    """Set `seen_at` of the automatic ads among `numbers`."""
    statement = update(ads).where(ads.c.slot_id == slot_id, ads.c.seen_at.is_not(None))
    for batch in batched(numbers, MAX_BOUND_PARAMETERS, strict=False):
        connection.execute(statement.where(ads.c.ad.in_(batch)).values(seen_at=now_ms))


def find_unseen_ads(connection: Connection, slot_id: int, cutoff_ms: int) -> list[str]:
    """Return the automatic ads last seen before `cutoff_ms`, the least recent first."""
    query = select(ads.c.name).where(
        _filter_ads(slot_id, ["loaded"]),
        ads.c.status != "removed",
        ads.c.seen_at < cutoff_ms,
    )
    return list(connection.scalars(query.order_by(ads.c.seen_at)))


def _filter_ads(
    slot_id: int, retentions: Collection[str], after_revision: int = 0
) -> ColumnElement[bool]:
    """Always bounds `revision`: without that, SQLite scans every ad that the slot has had."""
    return (
        (ads.c.slot_id == slot_id)
        & ads.c.retention.in_(retentions)
        & (ads.c.revision > after_revision)
    )


def _select_matching(
    connection: Connection,
    slot_id: int,
    column: ColumnElement[Any],
    values: Collection[object],
    *filters: ColumnElement[bool],
) -> Iterator[tuple[int, str]]:
    query = select(ads.c.ad, ads.c.name).where(ads.c.slot_id == slot_id, *filters)
    for batch in batched(values, MAX_BOUND_PARAMETERS, strict=False):
        yield from connection.execute(query.where(column.in_(batch)))


def _assign_numbers(connection: Connection, slot: Slot, new_ads: tuple[Ad, ...]) -> list[Ad]:
    """A retired ad gets its number back; any other gets the next free one."""
    retired_numbers = {}
    if not slot.numbering.is_identity:
        has_counters = ads.c.retention.not_in(["merging", "merged"])
        names = [ad.name for ad in new_ads]
        retired_numbers = find_ad_numbers(connection, slot.id, names, has_counters)
    free_numbers = _generate_free_numbers(connection, slot.id)
    return [
        ad._replace(
            number=retired_numbers[ad.name] if ad.name in retired_numbers else next(free_numbers)
        )
        for ad in new_ads
    ]


def _generate_free_numbers(connection: Connection, slot_id: int) -> Iterator[int]:
    """Yield unused numbers whose ad field is not that of an ad with counters."""
    last_number = connection.scalar(select(func.max(ads.c.ad)).where(ads.c.slot_id == slot_id))
    first_number = 0 if last_number is None else last_number + 1
    yield from range(first_number, PLACEHOLDER_FIELD)
    has_counters = _filter_ads(slot_id, ["loaded", "retired", "merging"])
    used_fields = {PLACEHOLDER_FIELD}
    used_fields.update(connection.scalars(select(ads.c.ad % AD_FIELD_COUNT).where(has_counters)))
    for number in count(max(first_number, PLACEHOLDER_FIELD)):
        if len(used_fields) == AD_FIELD_COUNT:
            raise InvalidRequestError(
                f"a slot has at most {PLACEHOLDER_FIELD} ads within one feedback window"
            )
        if number % AD_FIELD_COUNT not in used_fields:
            used_fields.add(number % AD_FIELD_COUNT)
            yield number
