"""Reads and compacts a slot's observations: a snapshot, and the log of the chunks after it.

A compaction deletes only the chunks that the previous one merged, so a reader that keeps up with
the log never has to load the snapshot again.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.random import Generator
from sqlalchemy import Connection, delete, func, insert, select

from policy_core.domain.ad_numbering import AD_FIELD_COUNT
from policy_core.domain.observation_sampling import downsample_observations
from policy_core.domain.observations import Observations, merge_observations
from service.storage.sql.database import Database
from service.storage.sql.observation_codec import decode_observations, encode_observations
from service.storage.sql.schema import (
    ads,
    observation_chunks,
    observation_snapshots,
    slot_revisions,
)

PAGE_ROW_COUNT = 100_000
MIN_COMPACTED_ROW_COUNT = 2_000
_PAGE_CHUNK_COUNT = 5_000
_ROWS_PER_CHUNK_OVERHEAD = 20
_COMPACTION_LOCK = "observations"
_chunks, _snapshots = observation_chunks.c, observation_snapshots.c


class ChunkPage(NamedTuple):
    bodies: list[bytes]
    last_sequence: int
    row_count: int
    starts_at_snapshot: bool
    """`bodies` begin with the snapshot, so they replace everything that was read earlier."""


def load_page(connection: Connection, slot_id: int, after_sequence: int) -> ChunkPage:
    """Return about PAGE_ROW_COUNT rows after `after_sequence`. Requires snapshot isolation.

    The page starts at the snapshot if `after_sequence` is 0, or if its next chunk was deleted.
    """
    snapshot_query = select(_snapshots.seq, _snapshots.body).where(_snapshots.slot_id == slot_id)
    if after_sequence:
        snapshot_query = snapshot_query.where(_snapshots.deleted_through > after_sequence)
    bodies = []
    if snapshot := connection.execute(snapshot_query).first():
        after_sequence, bodies = snapshot.seq, [snapshot.body]
    is_unread = (_chunks.slot_id == slot_id) & (_chunks.seq > after_sequence)
    header_query = select(_chunks.seq, _chunks.row_count).where(is_unread).order_by(_chunks.seq)
    headers = connection.execute(header_query.limit(_PAGE_CHUNK_COUNT)).all()
    if not headers:
        return ChunkPage(bodies, after_sequence, 0, bool(snapshot))
    row_counts = list(accumulate(header.row_count for header in headers))
    last_index = min(bisect_left(row_counts, PAGE_ROW_COUNT), len(headers) - 1)
    last_sequence = headers[last_index].seq
    body_query = select(_chunks.body).where(is_unread, _chunks.seq <= last_sequence)
    bodies += connection.scalars(body_query.order_by(_chunks.seq))
    return ChunkPage(bodies, last_sequence, row_counts[last_index], bool(snapshot))


def merge_chunks(
    base: Observations | None, bodies: Sequence[bytes], half_life: float | None
) -> Observations:
    """Return the sum of `base` and the encoded `bodies`, without the rows that cancel."""
    parts = decode_observations(bodies, half_life)
    merged = merge_observations(parts if base is None else [base, *parts], half_life)
    is_nonzero = merged.amounts[:2].any(axis=0)
    return merged if is_nonzero.all() else merged.take_rows(is_nonzero.nonzero()[0])


def compact_observations(database: Database, rng: Generator) -> None:
    """Merge each slot's log into its snapshot, once it costs half as much to read. Blocking."""
    log_size = func.sum(_chunks.row_count + _ROWS_PER_CHUNK_OVERHEAD)
    snapshot_size = func.coalesce(func.max(_snapshots.row_count), 0)
    query = (
        select(_chunks.slot_id, func.max(_chunks.seq))
        .outerjoin(observation_snapshots, _snapshots.slot_id == _chunks.slot_id)
        .where(_chunks.seq > func.coalesce(_snapshots.seq, 0))
        .group_by(_chunks.slot_id)
        .having(log_size >= MIN_COMPACTED_ROW_COUNT, 2 * log_size >= snapshot_size)
    )
    with database.open_connection() as connection:
        logs = connection.execute(query).all()
    for slot_id, end_sequence in logs:
        _compact_slot(database, slot_id, end_sequence, rng)


def _compact_slot(database: Database, slot_id: int, end_sequence: int, rng: Generator) -> None:
    sequence_query = select(_snapshots.seq).where(_snapshots.slot_id == slot_id)
    with database.open_connection() as connection:
        database.begin_snapshot(connection)
        previous_sequence = connection.scalar(sequence_query) or 0
        half_life = _load_half_life(connection, slot_id)
        merged, sequence = None, 0
        while sequence < end_sequence and (page := load_page(connection, slot_id, sequence)).bodies:
            merged = merge_chunks(merged, page.bodies, half_life)
            merged, sequence = _bound_rows(connection, slot_id, merged, rng), page.last_sequence
    if merged is None:
        return  # the slot was deleted
    row = slot_id, sequence, previous_sequence, len(merged), encode_observations(merged)
    with database.open_transaction(_COMPACTION_LOCK) as connection:
        if (connection.scalar(sequence_query) or 0) == previous_sequence:
            connection.execute(delete(observation_snapshots).where(_snapshots.slot_id == slot_id))
            connection.execute(insert(observation_snapshots).values(row))
            is_merged = (_chunks.slot_id == slot_id) & (_chunks.seq <= previous_sequence)
            connection.execute(delete(observation_chunks).where(is_merged))


def _bound_rows(
    connection: Connection, slot_id: int, observations: Observations, rng: Generator
) -> Observations:
    """Downsample if needed. Retired ads are dropped first, since each ad gets an equal quota."""
    sample = downsample_observations(observations, rng)
    if sample is observations:
        return sample
    query = select(ads.c.ad).where(ads.c.slot_id == slot_id, ads.c.retention == "loaded")
    loaded_ads = np.fromiter(connection.scalars(query), np.int64) % AD_FIELD_COUNT
    is_loaded = np.isin(observations.cells.ad, loaded_ads)
    if is_loaded.all():
        return sample
    return downsample_observations(observations.take_rows(is_loaded.nonzero()[0]), rng)


def _load_half_life(connection: Connection, slot_id: int) -> float | None:
    query = select(slot_revisions.c.settings).where(slot_revisions.c.slot_id == slot_id)
    settings = connection.scalars(query.order_by(slot_revisions.c.revision.desc()).limit(1)).one()
    half_life: float | None = msgspec.json.decode(settings)["half_life_s"]
    return half_life
