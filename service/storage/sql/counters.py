"""The `counters` table."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection, Text, bindparam, cast, func, select

from service.domain.counters import (
    DECISIONS,
    IMPRESSIONS,
    KIND_MASK,
    SUMMARY_KEYS,
    Total,
    compute_deltas,
)
from service.domain.outcomes import Outcomes
from service.storage.base import CounterCursor, CounterPage, DecisionChange
from service.storage.sql import bulk
from service.storage.sql.schema import counters
from service.storage.sql.sums import sum_amounts_by_key

_EPOCH = "sql"
_SEQUENCE_KEY = int(Total.DECISIONS)
"""Every write to a slot's counters includes this one, so it has the slot's highest `seq`."""
_MIN_VECTORIZED_COUNT = 48
"""For fewer decisions, numpy's cost per call exceeds that of `compute_deltas`."""
_TOTAL_KEYS_BY_KIND = {IMPRESSIONS: int(Total.IMPRESSIONS), DECISIONS: int(Total.DECISIONS)}
_SELECT_SEQUENCES = f'SELECT slot_id, seq FROM counters WHERE "key" = {_SEQUENCE_KEY} AND slot_id'
_INCREMENT_COUNTER = "value = counters.value + excluded.value, seq = excluded.seq"
# All rows as one string: a large slot has a million, and one Python object each takes seconds.
_SELECT_CHANGED = select(
    func.max(counters.c.seq),
    func.aggregate_strings(cast(counters.c.key, Text) + " " + cast(counters.c.value, Text), " "),
).where(counters.c.slot_id == bindparam("slot_id"), counters.c.seq > bindparam("after_sequence"))


def load_changed_counters(
    connection: Connection, slot_id: int, after_sequence: int = 0
) -> CounterPage:
    """Return all of the slot's counters that were written after `after_sequence`."""
    parameters = {"slot_id": slot_id, "after_sequence": after_sequence}
    last_sequence, text = connection.execute(_SELECT_CHANGED, parameters).one()
    integers = np.fromstring(text or "", dtype=np.int64, sep=" ")  # [2 * counters]
    cursor = CounterCursor(_EPOCH, last_sequence or after_sequence)
    return CounterPage(cursor, integers[::2], integers[1::2], is_complete=True)


def load_summary_counters(
    connection: Connection, slot_ids: Collection[int]
) -> dict[int, dict[int, int]]:
    """Return each slot's stored SUMMARY_KEYS counters by key."""
    is_summary_key = counters.c.key.between(min(SUMMARY_KEYS), max(SUMMARY_KEYS))
    query = select(counters).where(counters.c.slot_id.in_(slot_ids), is_summary_key)
    counters_by_slot: dict[int, dict[int, int]] = {slot_id: {} for slot_id in slot_ids}
    for slot_id, key, value, _ in connection.execute(query):
        counters_by_slot[slot_id][key] = value
    return counters_by_slot


def update_counters(connection: Connection, outcomes: Outcomes) -> dict[int, int]:
    """Add the deltas of `outcomes`. Return the new `seq` of each slot that had any."""
    decisions, inserted_count = outcomes.decisions, outcomes.inserted_count
    amounts: defaultdict[tuple[int, int], int] = defaultdict(int)  # by slot id and counter key
    changes: list[DecisionChange]
    if inserted_count < _MIN_VECTORIZED_COUNT:
        changes = [(None, decision) for decision in decisions[:inserted_count]]
    else:
        _add_served_pages(amounts, outcomes)
        indices = outcomes.feedback_indices
        changes = [(None, decisions[index]) for index in indices if index < inserted_count]
    changes += zip(decisions[inserted_count::2], decisions[inserted_count + 1 :: 2], strict=True)
    # High-traffic slots repeat a few pages, so equal deltas are counted first and expanded once.
    occurrence_counts = Counter([(new.slot_id, compute_deltas(old, new)) for old, new in changes])
    for (slot_id, deltas), occurrence_count in occurrence_counts.items():
        for index in range(0, len(deltas), 2):
            amounts[slot_id, deltas[index]] += deltas[index + 1] * occurrence_count
    return increment_counters(connection, amounts)


def increment_counters(
    connection: Connection, amounts: dict[tuple[int, int], int]
) -> dict[int, int]:
    """Add `amounts`, by slot id and counter key. Return the new `seq` of each slot."""
    sequences = {slot_id: 1 for slot_id, _ in amounts}
    for slot_id, sequence in bulk.select_by_keys(connection, _SELECT_SEQUENCES, sequences):
        sequences[slot_id] = sequence + 1
        amounts.setdefault((slot_id, _SEQUENCE_KEY), 0)
    rows = [
        (slot_id, key, amount, sequences[slot_id]) for (slot_id, key), amount in amounts.items()
    ]
    bulk.insert_rows(connection, counters, rows, _INCREMENT_COUNTER)
    return sequences


def _add_served_pages(amounts: defaultdict[tuple[int, int], int], outcomes: Outcomes) -> None:
    """Add to `amounts` the `compute_deltas` of the inserted decisions that have no feedback."""
    is_counted = np.arange(len(outcomes.decisions)) < outcomes.inserted_count  # [decisions]
    is_counted[outcomes.feedback_indices] = False
    rows = is_counted[outcomes.decision_indices]  # [impressions]
    slot_ids, strata = outcomes.slot_ids[is_counted], outcomes.stratum_keys[is_counted]
    slot_ids = np.concatenate([outcomes.slot_ids[outcomes.decision_indices[rows]], slot_ids])
    keys = np.concatenate([IMPRESSIONS + outcomes.cell_keys[rows], DECISIONS + strata])
    columns = sum_amounts_by_key([slot_ids, keys], np.ones((1, len(keys)), dtype=np.int64))
    for slot_id, key, amount in zip(*(column.tolist() for column in columns), strict=True):
        amounts[slot_id, key] += amount
        amounts[slot_id, _TOTAL_KEYS_BY_KIND[key & KIND_MASK]] += amount
