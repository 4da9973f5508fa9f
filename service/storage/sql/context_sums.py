"""Updates the sums by context value, day and page size."""

from collections import defaultdict
from itertools import chain, count

import numpy as np
from sqlalchemy import Connection

from policy_core.numeric.hashing import combine_hashes
from service.domain.outcomes import Outcomes
from service.storage.sql.context_values import ValueUsage, track_values
from service.storage.sql.schema import daily_context_counts
from service.storage.sql.sums import increment_sums

_SAMPLING_PERIOD = 32
"""One decision in this many can replace a tracked value, which bounds the cost of unique ones."""


def update_context_sums(connection: Connection, outcomes: Outcomes) -> None:
    """An entry is one feature of one decision."""
    contexts = outcomes.fields["context"]
    if not any(contexts):
        return
    feature_counts = np.fromiter(map(len, contexts), np.int64, len(contexts))  # [decisions]
    decision_indices = np.arange(len(contexts)).repeat(feature_counts)  # [entries]
    indices_by_pair: dict[tuple[str, str | None], int] = defaultdict(count().__next__)
    entries = np.fromiter(map(indices_by_pair.__getitem__, chain.from_iterable(contexts)), np.int64)
    pairs = list(indices_by_pair)
    entries += outcomes.slot_ids[decision_indices] * len(pairs)
    value_codes, value_indices = np.unique(entries, return_inverse=True)  # [values], [entries]
    value_count = len(value_codes)
    served_at = outcomes.served_at[decision_indices]  # [entries]

    is_inserted = decision_indices < outcomes.inserted_count  # [entries]
    is_sampled = combine_hashes(outcomes.build_column("id"), 1) % _SAMPLING_PERIOD == 0
    last_served_at = np.zeros(value_count, dtype=np.int64)  # [values]
    np.maximum.at(last_served_at, value_indices, served_at)
    inserted_counts = np.bincount(value_indices[is_inserted], minlength=value_count)
    has_sample = np.zeros(value_count, dtype=bool)  # [values]
    has_sample[value_indices[is_inserted & is_sampled[decision_indices]]] = True
    columns = *np.divmod(value_codes, len(pairs)), inserted_counts, last_served_at, has_sample
    usage_rows = zip(*(column.tolist() for column in columns), strict=True)
    usages = [
        ValueUsage(slot_id, feature, value, inserted_count, last_served_ms, is_in_sample)
        for slot_id, pair_index, inserted_count, last_served_ms, is_in_sample in usage_rows
        for feature, value in [pairs[pair_index]]
    ]

    rows = [(row.id, row.tracked_since, pool.id) for row, pool in track_values(connection, usages)]
    value_ids, tracked_since, pool_ids = np.array(rows)[value_indices].T  # 3 of [entries]
    keys = (
        outcomes.slot_ids[decision_indices],
        np.where(served_at >= tracked_since, value_ids, pool_ids),
        outcomes.days[decision_indices],
        outcomes.sizes[decision_indices],
    )
    amounts = outcomes.totals.take(decision_indices, axis=1)  # [5, entries]
    increment_sums(connection, daily_context_counts, keys, amounts)
