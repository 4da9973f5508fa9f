"""Off-policy evaluation of a fixed target, with overlap checks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.estimators import Estimators, EstimatorSums, EstimatorTerms
from policy_core.evaluation.propensity_check import (
    reject_overstated_propensities,
    require_consistent_propensities,
)
from policy_core.evaluation.reward_model import (
    FOLD_COUNT,
    RewardModel,
    compute_fold_indices,
    fit_reward_model,
)
from policy_core.evaluation.targets import Target, train_target
from policy_core.evaluation.training_data import adapt_log_to_policy
from policy_core.numeric.arrays import Floats
from policy_core.numeric.intervals import Interval
from policy_core.planning.policy import Policy

type ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of the work."""

MIN_COVERAGE = 0.5
MIN_COVERAGE_UPPER_BOUND = 0.85
MAX_COVERAGE_LOWER_BOUND = 1.25
_COVERAGE_TEST_Z = 3.09
"""The normal quantile of the two coverage bounds: one-sided significance level 0.001."""
_GROUPS_PER_CHUNK = 500_000


class OffPolicyResult(NamedTuple):
    """Values are net rewards per decision."""

    estimates: dict[str, Interval]
    logged_value: Interval
    coverage: Interval
    effective_sample_size: float
    decision_count: float
    """The number of decisions that the target was evaluated on."""
    empty_page_share: float
    """The share of those decisions on which the target shows no ad."""


def ignore_progress(fraction: float) -> None:
    """The default, no-op `ProgressCallback`."""


def evaluate_target(
    log: AggregatedLog,
    target: Target | Policy[Any],
    seed: int = 0,
    on_progress: ProgressCallback = ignore_progress,
) -> OffPolicyResult:
    """Estimate the value of `target`, or raise `EstimationError` if `log` cannot support it.

    A `Policy` is trained on a random half of `log` and evaluated on the other half.
    """
    log.require_propensities()
    require_consistent_propensities(log)
    rng = np.random.default_rng(seed)
    if not log.has_decision_ids:
        log = replace(log, rows=log.rows.assign_random_buckets(2 * FOLD_COUNT, rng))
    test_log = log
    if isinstance(target, Policy):
        is_training = log.rows.bucket // FOLD_COUNT % 2 == 0
        policy_log = adapt_log_to_policy(log, target)
        target = train_target(target, policy_log.filter_rows(is_training), rng)
        test_log = policy_log.filter_rows(~is_training)
    estimators, page_sizes = build_estimators(test_log, target, on_progress)
    require_overlap(estimators, log)
    coverage, sums = estimators.estimate_coverage(), estimators.sums
    cost = test_log.compute_mean_cost(page_sizes)
    mean_size = float(page_sizes @ test_log.rows.decision_count) / test_log.decision_count
    max_reward = log.max_click_value * mean_size
    gross_estimates = {
        "ips": estimators.estimate_ips(),
        "snips": estimators.estimate_snips(),
        "dr": estimators.estimate_doubly_robust(),
    }
    return OffPolicyResult(
        {
            name: _widen_for_coverage(estimate, coverage.value, max_reward).subtract(cost)
            for name, estimate in gross_estimates.items()
        },
        estimate_logged_value(log),
        coverage,
        estimators.compute_effective_sample_size(),
        test_log.decision_count,
        1 - float(sums.nonempty_decision_counts.sum() / sums.decision_counts.sum()),
    )


def build_estimators(
    log: AggregatedLog, target: Target, on_progress: ProgressCallback = ignore_progress
) -> tuple[Estimators, Floats]:
    """Return the estimators for `target`, and its mean page size for each group of rows."""
    if not len(log.rows):
        raise EstimationError("the log has too few decisions")
    rows, model = log.rows, fit_reward_model(log)
    probability, direct_reward, nonempty_probability, mean_size = np.zeros((4, len(rows)))
    completed_count = 0
    for feasible, indices in log.group_by_request():
        distribution, request_rows = target(feasible), rows[indices]
        probability[indices] = distribution.compute_probabilities(request_rows, log.granularity)
        fold_rewards = distribution.predict_reward(model)
        direct_reward[indices] = fold_rewards[compute_fold_indices(request_rows)]
        nonempty_probability[indices] = distribution.nonempty_probability
        mean_size[indices] = distribution.mean_size
        completed_count += len(indices)
        on_progress(completed_count / len(rows))
    sums = _compute_sums(log, model, probability, direct_reward, nonempty_probability)
    is_in_target = rows.has_ad & (probability > 0)[:, None]  # [groups, width]
    values = np.maximum(log.catalog.values[rows.ad], rows.get_click_values(log.catalog))
    max_click_value = float(values[is_in_target].max(initial=0))
    estimators = Estimators(sums, log.has_decision_ids, max_click_value)
    return estimators, mean_size


def require_overlap(estimators: Estimators, log: AggregatedLog) -> None:
    """Raise `EstimationError` if the coverage is implausibly far from 1.

    The test uses propensities only, so a rejection causes no selection bias in the rewards.
    """
    if not estimators.sums.max_importance_weight:
        raise EstimationError("no overlap: every logged row has probability 0 under the target")
    coverage = estimators.estimate_coverage(_COVERAGE_TEST_Z)
    if coverage.value < MIN_COVERAGE_UPPER_BOUND:
        reject_overstated_propensities(log)
    if coverage.value < MIN_COVERAGE or coverage.high < MIN_COVERAGE_UPPER_BOUND:
        raise EstimationError(
            f"insufficient overlap: the log covers only {coverage.value:.0%} of the target. "
            "More decisions or a larger holdout would increase the coverage. (In an external log, "
            "check that a propensity includes the probability of the page's size.)"
        )
    if coverage.low > MAX_COVERAGE_LOWER_BOUND:
        raise EstimationError(
            f"the propensities are inconsistent with the log: rows occur {coverage.value:.3g} "
            "times as often as they imply. A propensity is the probability of that ad at that "
            "position on a page of that size; the probability of the page is a page_propensity"
        )


def estimate_logged_value(log: AggregatedLog) -> Interval:
    """Estimate the logging policy's net reward per decision: IPS with every weight equal to 1."""
    ones, zeros = np.ones(len(log.rows)), np.zeros(len(log.rows))
    rows = log.rows.replace_inverse_propensities(ones)
    terms = EstimatorTerms(ones, rows.compute_gross_rewards(log.catalog), zeros, zeros, ones)
    sums = EstimatorSums.from_rows(rows, terms)
    max_click_value = log.max_click_value
    gross_value = Estimators(sums, log.has_decision_ids, max_click_value).estimate_ips()
    return gross_value.subtract(log.compute_mean_cost(rows.size))


def _compute_sums(
    log: AggregatedLog,
    model: RewardModel,
    probability: Floats,  # [groups]
    direct_reward: Floats,  # [groups]
    nonempty_probability: Floats,  # [groups]
) -> EstimatorSums:
    """Sum in chunks, to bound the memory of temporary arrays."""
    chunk_sums = []
    for start in range(0, len(log.rows), _GROUPS_PER_CHUNK):
        chunk = slice(start, start + _GROUPS_PER_CHUNK)
        rows = log.rows[chunk]
        terms = EstimatorTerms(
            probability[chunk],
            rows.compute_gross_rewards(log.catalog),
            model.predict_rewards(rows),
            direct_reward[chunk],
            nonempty_probability[chunk],
        )
        chunk_sums.append(EstimatorSums.from_rows(rows, terms))
    return sum(chunk_sums[1:], chunk_sums[0])


def _widen_for_coverage(estimate: Interval, coverage: float, max_reward: float) -> Interval:
    """Widen for the uncovered share of the target, up to `max_reward` (every ad clicked)."""
    covered_share = min(coverage, 1.0)
    high = max(min(estimate.high / covered_share, max_reward), estimate.value)
    return Interval(estimate.value, estimate.low * covered_share, high)
