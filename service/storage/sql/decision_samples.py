"""Uniform samples of a slot's decisions with features, at a cost of one index seek each.

Such decisions are numbered 1, 2, ... within their slot, in the order in which they are stored.
"""

from datetime import UTC, datetime
from itertools import compress
from typing import NamedTuple

from numpy.random import Generator
from sqlalchemy import Connection, func, select

from service.domain.decision import Decision
from service.domain.outcomes import Outcomes
from service.storage.sql import bulk
from service.storage.sql.database import Database
from service.storage.sql.day_range import ALL_DAYS, DayRange
from service.storage.sql.decision_rows import decode_row
from service.storage.sql.released_decisions import build_value_resolver
from service.storage.sql.schema import decisions, sample_ranges
from service.storage.sql.sums import format_day

_OVERWRITE_LAST_INDEX = bulk.build_overwrite_clause("last_index")
_SELECT_LAST_INDICES = """
SELECT id, (SELECT max(last_index) FROM sample_ranges WHERE slot_id = slots.id)
FROM slots WHERE id"""


class DecisionSample(NamedTuple):
    decisions: list[Decision]
    last_index: int
    """The highest index in the sampled range, or `after_index` if the range is empty."""


class DecisionSampler:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sample_decisions(
        self,
        slot_id: int,
        sample_size: int,
        rng: Generator,
        *,
        after_index: int = 0,
        through_index: int | None = None,
        days: DayRange = ALL_DAYS,
    ) -> DecisionSample:
        """Draw up to `sample_size` retained decisions, without replacement.

        Their indices are above `after_index`, and at most `through_index`.
        """
        ranges, is_in_slot = sample_ranges.c, decisions.c.slot_id == slot_id
        sample_index = decisions.c.sample_index
        first_retained = select(func.min(sample_index)).where(is_in_slot, sample_index.is_not(None))
        range_query = select(
            first_retained.scalar_subquery(),
            func.min(ranges.first_index),
            func.max(ranges.last_index),
        ).where(ranges.slot_id == slot_id, days.build_filter(ranges.day))

        def load_sample(connection: Connection) -> DecisionSample:
            *lower_bounds, last_index = connection.execute(range_query).one()
            if last_index and through_index is not None:
                last_index = min(last_index, through_index)
            last_index = max(last_index or 0, after_index)
            if None in lower_bounds:
                return DecisionSample([], last_index)
            first_index = max(*lower_bounds, after_index + 1)
            index_count = max(last_index + 1 - first_index, 0)
            offsets = rng.choice(index_count, min(sample_size, index_count), replace=False)
            statement = f"SELECT * FROM decisions WHERE slot_id = {slot_id:d} AND sample_index"
            rows = bulk.select_by_keys(connection, statement, (first_index + offsets).tolist())
            sample = map(build_value_resolver(connection), map(decode_row, rows))
            # The index ranges of days overlap, since a decision can be stored after a later one.
            return DecisionSample(
                [decision for decision in sample if _is_served_in(decision, days)], last_index
            )

        return await self._database.run_query(load_sample)


def assign_sample_indices(connection: Connection, outcomes: Outcomes) -> list[int | None]:
    """Number the inserted decisions that have features. The other inserted ones get None."""
    indices: list[int | None] = [None] * outcomes.inserted_count
    numbered = list(compress(range(outcomes.inserted_count), outcomes.has_features))
    if not numbered:
        return indices
    slot_ids, days = outcomes.slot_ids[numbered].tolist(), outcomes.days[numbered].tolist()
    rows = bulk.select_by_keys(connection, _SELECT_LAST_INDICES, set(slot_ids))
    last_indices = {slot_id: last_index or 0 for slot_id, last_index in rows}
    ranges: dict[tuple[int, int], list[int]] = {}  # the first and last index, by slot id and day
    for row, slot_id, day in zip(numbered, slot_ids, days, strict=True):
        indices[row] = last_indices[slot_id] = index = last_indices[slot_id] + 1
        ranges.setdefault((slot_id, day), [index, index])[1] = index
    range_rows = [(slot_id, format_day(day), *bounds) for (slot_id, day), bounds in ranges.items()]
    bulk.insert_rows(connection, sample_ranges, range_rows, _OVERWRITE_LAST_INDEX)
    return indices


def _is_served_in(decision: Decision, days: DayRange) -> bool:
    return days.contains_day(datetime.fromtimestamp(decision.served_at // 1000, UTC).date())
