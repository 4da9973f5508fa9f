"""Selection of the log rows on which replay is unbiased."""

from dataclasses import replace

import numpy as np

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import AdaptiveLogError, InsufficientPageMatchesError
from policy_core.evaluation.off_policy import build_estimators, require_overlap
from policy_core.evaluation.propensity_check import require_consistent_propensities
from policy_core.evaluation.rows import hash_pages
from policy_core.evaluation.targets import build_uniform_distribution

MIN_PAGE_MATCHES = 100
_PROPENSITY_RATIO_TOLERANCE = 1.02
"""Propensities within this ratio are treated as one value with different rounding."""


def select_replayable_rows(log: AggregatedLog) -> AggregatedLog:
    """Return the rows whose pages were sampled independently of earlier clicks."""
    log.require_propensities()
    require_consistent_propensities(log)
    has_uniform_rows = log.rows.is_uniform.any()
    if has_uniform_rows:
        log = _assign_uniform_propensities(log.filter_rows(log.rows.is_uniform))
    elif not _has_stationary_propensities(log):
        raise AdaptiveLogError(
            "no row is usable: the propensities vary, as under an adaptive policy, and no row is "
            "marked as holdout, so replay would be biased"
        )
    if log.granularity == "page" and (matches := compute_expected_matches(log)) < MIN_PAGE_MATCHES:
        raise InsufficientPageMatchesError(
            f"the log is too small for replay by page: its {log.decision_count:,.0f} usable "
            f"decisions give about {matches:.2g} rounds, and the minimum is {MIN_PAGE_MATCHES}"
        )
    if not has_uniform_rows:
        # Replay would skip every page without logging support, which changes the policy.
        estimators, _ = build_estimators(log, build_uniform_distribution)
        require_overlap(estimators, log)
    return log


def compute_expected_matches(log: AggregatedLog) -> float:
    """Return the expected number of decisions that rejection replay accepts."""
    return log.decision_count / float(log.rows.max_inverse_propensity.max())


def _has_stationary_propensities(log: AggregatedLog) -> bool:
    """Return whether each cell or page has a single propensity per request."""
    rows = log.rows
    identity = [rows.request_index, rows.placement_key[:, 0], hash_pages(rows.ad)]
    keys = hash_pages(np.column_stack(identity))
    _, first_index, key_index = np.unique(keys, return_index=True, return_inverse=True)
    reference = rows.min_inverse_propensity[first_index][key_index]
    ratios = np.maximum(
        rows.max_inverse_propensity / reference, reference / rows.min_inverse_propensity
    )
    return bool(ratios.max() < _PROPENSITY_RATIO_TOLERANCE)


def _assign_uniform_propensities(log: AggregatedLog) -> AggregatedLog:
    """Condition on the holdout: a logged propensity is that of the plan-holdout mixture."""
    inverse_propensity = np.zeros(len(log.rows))
    for feasible, indices in log.group_by_request():
        distribution = build_uniform_distribution(feasible)
        probability = distribution.compute_probabilities(log.rows[indices], log.granularity)
        empty_page_probability = 1 / feasible.action_count
        propensity = np.where(probability > 0, probability, empty_page_probability)
        inverse_propensity[indices] = 1 / propensity
    return replace(log, rows=log.rows.replace_inverse_propensities(inverse_propensity))
