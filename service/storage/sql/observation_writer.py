"""Appends the observations of a batch of decisions to SQL, as one chunk per slot."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate, chain
from operator import itemgetter

import numpy as np
from sqlalchemy import Connection

from policy_core.domain.observations import CLICKS, IMPRESSIONS
from policy_core.domain.request_features import build_request_observations
from policy_core.numeric.arrays import Bools, Ints, group_indices_by_label
from service.domain.outcomes import Outcomes
from service.storage.sql import bulk
from service.storage.sql.observation_codec import encode_row_ranges
from service.storage.sql.schema import observation_chunks


def append_observations(
    connection: Connection,
    outcomes: Outcomes,
    is_observed: Bools,  # [decisions]
    sequences_by_slot: Mapping[int, int],
) -> None:
    """Append the changes of the decisions that `is_observed` selects."""
    indices, cell_keys = outcomes.decision_indices, outcomes.cell_keys  # 2 of [impressions]
    rows, amounts = _compute_net_changes(outcomes, cell_keys, is_observed[indices].nonzero()[0])
    # Building observations has a high cost per call, so slots with equal features share one call.
    groups: dict[frozenset[str], dict[int, Ints]] = defaultdict(dict)  # each slot's rows
    contexts = outcomes.fields["context"]
    for slot_id, slot_rows in group_indices_by_label(outcomes.slot_ids[indices[rows]]):
        slot_contexts = map(contexts.__getitem__, set(indices[rows[slot_rows]].tolist()))
        features = frozenset(map(itemgetter(0), chain.from_iterable(slot_contexts)))
        groups[features][slot_id] = slot_rows
    chunks = []
    for rows_by_slot in groups.values():
        order = np.concatenate(list(rows_by_slot.values()))
        row_bounds = list(accumulate(map(len, rows_by_slot.values()), initial=0))
        bodies = _encode_chunks(outcomes, rows[order], amounts[:, order], row_bounds)
        for (slot_id, slot_rows), body in zip(rows_by_slot.items(), bodies, strict=True):
            chunks.append((slot_id, sequences_by_slot[slot_id], len(slot_rows), body))
    bulk.insert_rows(connection, observation_chunks, chunks)


def _compute_net_changes(outcomes: Outcomes, cell_keys: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Cancel each update's old impressions against its new ones, so that a click is one row.

    Return the remaining `rows`, and their impressions and clicks as [2, rows].
    """
    indices = outcomes.decision_indices[rows]
    signs = outcomes.signs[indices]
    amounts = np.array([signs, signs * outcomes.ad_clicks[rows]], dtype=np.int64)
    # An old value is followed by its new one: if the size is unchanged, its rows are `size` later.
    old_rows = (signs < 0).nonzero()[0]
    sizes = outcomes.sizes[indices[old_rows]]
    has_same_size = sizes == outcomes.sizes[indices[old_rows] + 1]
    old_rows, new_rows = old_rows[has_same_size], (old_rows + sizes)[has_same_size]
    is_same_cell = cell_keys[rows[old_rows]] == cell_keys[rows[new_rows]]
    amounts[:, new_rows[is_same_cell]] += amounts[:, old_rows[is_same_cell]]
    amounts[:, old_rows[is_same_cell]] = 0
    is_changed = amounts.any(axis=0)
    return rows[is_changed], amounts[:, is_changed]


def _encode_chunks(
    outcomes: Outcomes, rows: Ints, amounts: Ints, row_bounds: list[int]
) -> list[bytes]:
    indices = outcomes.decision_indices[rows]
    distinct_indices, request_indices = np.unique(indices, return_inverse=True)
    served_at = outcomes.served_at[indices] / 1000
    observations = build_request_observations(
        [outcomes.decisions[index].request for index in distinct_indices.tolist()],
        request_indices,
        outcomes.cell_keys[rows],
        amounts[IMPRESSIONS],
        amounts[CLICKS],
        served_at,
    )
    return encode_row_ranges(observations, served_at, row_bounds)
