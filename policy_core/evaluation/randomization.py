"""Whether a log is randomised evidence, and the weights that make its counts unconfounded."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.off_policy import build_estimators, require_overlap
from policy_core.evaluation.propensity_check import require_consistent_propensities
from policy_core.evaluation.rows import hash_pages
from policy_core.evaluation.targets import build_uniform_distribution


def require_randomized_log(log: AggregatedLog) -> None:
    """Raise `EstimationError` unless the propensities are consistent and cover uniform pages.

    A deterministic logger's propensities of 1 are consistent, but cover few pages.
    """
    log.require_propensities()
    require_consistent_propensities(log)
    estimators, _ = build_estimators(log, build_uniform_distribution)
    require_overlap(estimators, log)


def weight_rows_by_propensity(log: AggregatedLog) -> AggregatedLog:
    """Give each cell of each request its importance-weighted CTR, at its effective sample size.

    Propensities that vary within a cell may depend on unlogged features of the user. With constant
    propensities the counts do not change. `row_count` becomes fractional.
    """
    rows = log.rows
    keys = hash_pages(np.column_stack([rows.request_index, rows.placement_key[:, 0], rows.ad]))
    _, cell_index = np.unique(keys, return_inverse=True)
    weight_sums = np.bincount(cell_index, rows.inverse_propensity_sum)
    square_sums = np.bincount(cell_index, rows.inverse_propensity_square_sum)
    row_counts: NDArray[Any] = rows.inverse_propensity_sum * (weight_sums / square_sums)[cell_index]
    return replace(log, rows=replace(rows, row_count=row_counts))
