"""Group recent impressions by serve time, into a few dozen cohorts whose spans grow with age."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from policy_core.domain.counts import DELAY_EDGES
from policy_core.evidence.state import Cohort
from policy_core.numeric.arrays import Floats, Ints, reindex_by_key


def append_cohort(
    cohorts: Sequence[Cohort], keys: Ints, deltas: Floats, start_time: float, end_time: float
) -> Sequence[Cohort]:
    """Append the positive `deltas` as a cohort; subtract negative ones from the newest cohorts."""
    if (deltas < 0).any():
        cohorts = _subtract_impressions(cohorts, keys, -deltas.clip(max=0))
    indices = np.flatnonzero(deltas > 0)
    cohort = Cohort(start_time, end_time, keys[indices], deltas[indices].astype(np.float32))
    return [*cohorts, cohort] if len(indices) else cohorts


def compact_cohorts(
    cohorts: Sequence[Cohort],
    now: float,
    *,
    max_age: float,
    max_span_ratio: float,
    boundary_time: float,
) -> tuple[Cohort, ...]:
    """Drop cohorts older than `max_age`, and merge adjacent ones except across `boundary_time`."""
    compacted: list[Cohort] = []
    for cohort in cohorts:
        age = now - cohort.end_time
        if age > max_age:
            continue
        start_time = compacted[-1].start_time if compacted else -np.inf
        is_narrow = cohort.end_time - start_time <= max_span_ratio * max(age, DELAY_EDGES[0])
        if is_narrow and not start_time < boundary_time < cohort.end_time:
            compacted[-1] = _merge_cohorts(compacted[-1], cohort)
        else:
            compacted.append(cohort)
    return tuple(compacted)


def _subtract_impressions(
    cohorts: Sequence[Cohort], keys: Ints, decrements: Floats
) -> list[Cohort]:
    newest_first: list[Cohort] = []
    for cohort in reversed(cohorts):
        removed = np.minimum(cohort.impressions, reindex_by_key(decrements, keys, cohort.keys))
        decrements = decrements - reindex_by_key(removed, cohort.keys, keys)
        remaining = (cohort.impressions - removed).astype(np.float32)
        newest_first.append(replace(cohort, impressions=remaining))
    return newest_first[::-1]


def _merge_cohorts(older: Cohort, newer: Cohort) -> Cohort:
    keys, indices = np.unique(np.append(older.keys, newer.keys), return_inverse=True)
    impressions = np.bincount(indices, np.append(older.impressions, newer.impressions))
    return Cohort(older.start_time, newer.end_time, keys, impressions.astype(np.float32))
