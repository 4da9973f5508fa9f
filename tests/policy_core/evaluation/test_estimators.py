from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.offline_accuracy import build_world_with_ctr, run_trials, summarize_ratios
from benchmarks.offline_replay import FOUR_ADS
from benchmarks.simulated_logs import (
    build_columns,
    build_log,
    compute_uniform_value,
    simulate_decisions,
)
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.estimators import EstimatorSums, EstimatorTerms
from policy_core.evaluation.off_policy import evaluate_target
from policy_core.evaluation.reward_model import compute_fold_indices, fit_reward_model
from policy_core.evaluation.targets import build_fixed_page_target, build_uniform_distribution
from policy_core.policies import POLICIES
from policy_core.simulation import World
from tests.policy_core.evaluation.logs import build_uniform_log

WORLD = World(FOUR_ADS)
DECISION_COUNT = 4_000
DECISIONS = simulate_decisions(WORLD, "sortucb-plus", DECISION_COUNT, seed=1, holdout=0.3)
LOG = build_log(WORLD, DECISIONS)


def test_ips_and_snips_match_their_formulas_on_unaggregated_rows():
    columns = build_columns(DECISIONS)
    weights, clicks = (1 / 8) / columns["propensity"], columns["click"]
    result = evaluate_target(LOG, build_uniform_distribution)
    assert result.estimates["ips"].value == pytest.approx(weights @ clicks / DECISION_COUNT)
    expected_snips = weights @ clicks / (weights / columns["size"]).sum()
    assert result.estimates["snips"].value == pytest.approx(expected_snips)
    assert result.logged_value.value == pytest.approx(clicks.sum() / DECISION_COUNT)


def test_doubly_robust_matches_its_formula():
    rows, model = LOG.rows, fit_reward_model(LOG)
    is_target = (rows.ad[:, 0] == 2) & (rows.size == 1)
    placement_ctrs = model.get_placement_ctrs(rows.placement_key[is_target][0, 0:1])[:, 0]
    predictions = (model.ad_multipliers[:, 2] * placement_ctrs)[compute_fold_indices(rows)]
    correction = rows.inverse_propensity_sum * is_target @ (rows.click[:, 0] - predictions)
    expected = (rows.decision_count @ predictions + correction) / DECISION_COUNT
    result = evaluate_target(LOG, build_fixed_page_target([2]))
    assert result.estimates["dr"].value == pytest.approx(expected)


def test_fold_predictions_are_independent_of_the_clicks_in_that_fold():
    is_in_fold = compute_fold_indices(LOG.rows) == 0
    inverted_log = replace(LOG, rows=replace(LOG.rows, click=LOG.rows.click ^ is_in_fold[:, None]))
    original_predictions, inverted_predictions = (
        fit_reward_model(log).predict_rewards(LOG.rows) for log in (LOG, inverted_log)
    )
    assert (original_predictions == inverted_predictions)[is_in_fold].all()
    assert (original_predictions != inverted_predictions)[~is_in_fold].all()


@given(st.integers(0, len(LOG.rows)))
def test_estimator_sums_are_additive_over_a_partition(split_index):
    terms = np.random.default_rng(0).random((5, len(LOG.rows)))
    first, second, total = (
        EstimatorSums.from_rows(LOG.rows[part], EstimatorTerms(*terms[:, part]))
        for part in (slice(split_index), slice(split_index, None), slice(None))
    )
    for field in fields(EstimatorSums):
        assert getattr(first + second, field.name) == pytest.approx(getattr(total, field.name))


@pytest.mark.parametrize("logging_policy", ["uniform", "sortucb-plus"])
def test_estimates_are_unbiased_and_intervals_cover_at_half_percent_ctr(logging_policy):
    """Run 10 trials of `benchmarks.offline_accuracy`, with tolerances for that sample size."""
    world = build_world_with_ctr("ads-20x4", 0.005)
    ratios_by_estimator = run_trials(world, logging_policy, 100_000, 10, target_prefix="uniform")
    assert len(ratios_by_estimator) == 3
    for ratios in ratios_by_estimator.values():
        summary = summarize_ratios(ratios)
        assert len(ratios) == 10
        assert abs(summary["bias"]) < 4 * summary["standard_error"]
        assert summary["coverage"] >= 0.8
        assert summary["width"] <= 1.5


def test_intervals_by_page_cover_the_true_value():
    result = evaluate_target(build_log(WORLD, DECISIONS, "page"), build_uniform_distribution)
    for estimate in result.estimates.values():
        assert estimate.low < compute_uniform_value(WORLD) < estimate.high < 1.6 * estimate.low


def test_correlated_clicks_within_a_page_widen_the_interval():
    ads = dict.fromkeys("abcd", [0.1] * 4)
    world = World(FOUR_ADS.changed(max_size=4, min_size=4, ads=ads, position_weights=None))

    def compute_ips_width(decisions):
        log = build_log(world, decisions._replace(marginals=np.full((5_000, 4), 0.25)))
        estimate = evaluate_target(log, build_uniform_distribution).estimates["ips"]
        return estimate.high - estimate.low

    independent = simulate_decisions(world, "uniform", 5_000, seed=0)
    correlated = independent._replace(clicks=independent.clicks[:, [0, 0, 0, 0]])
    assert compute_ips_width(correlated) > 1.5 * compute_ips_width(independent)


def test_trained_target_is_not_evaluated_on_its_training_rows():
    """All ads have the same CTR, so any gain over uniform would be overfitting."""
    ads = {str(ad): [0.05] for ad in range(40)}
    world = World(FOUR_ADS.changed(max_size=1, ads=ads, position_weights=None))
    logs = (build_uniform_log(world, 4_000, seed=seed) for seed in range(15))
    values = [evaluate_target(log, POLICIES["thompson"]).estimates["ips"].value for log in logs]
    assert np.mean(values) == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize("policy_name", ["sortucb-plus", "thompson", "sortucb", "combucb1"])
def test_trained_target_selects_the_optimal_page_on_a_large_log(policy_name):
    log = build_uniform_log(WORLD, 200_000)
    assert evaluate_target(log, POLICIES[policy_name]).estimates["dr"].value > 0.31


def test_revenue_is_click_value_minus_cost():
    catalog = replace(LOG.catalog, values=np.full(4, 3.0), cost_per_ad=0.1)
    target = build_fixed_page_target([0, 1])
    revenues = evaluate_target(replace(LOG, catalog=catalog), target).estimates
    for name, clicks in evaluate_target(LOG, target).estimates.items():
        assert revenues[name] == pytest.approx(np.array(clicks) * 3 - 0.2)


def test_uniform_target_is_rejected_on_an_adaptive_log_without_holdout():
    log = build_log(WORLD, simulate_decisions(WORLD, "sortucb-plus", 20_000, seed=0, holdout=0))
    with pytest.raises(EstimationError, match="insufficient overlap"):
        evaluate_target(log, build_uniform_distribution)


def test_target_page_absent_from_the_log_is_rejected():
    with pytest.raises(EstimationError, match="no overlap"):
        evaluate_target(LOG.filter_rows(LOG.rows.ad[:, 0] != 3), build_fixed_page_target([3]))


def test_page_propensities_in_the_cell_propensity_column_are_rejected():
    decisions = simulate_decisions(WORLD, "uniform", 4_000, seed=0)
    invalid_decisions = decisions._replace(
        marginals=decisions.propensity[:, None].repeat(2, axis=1)
    )
    with pytest.raises(EstimationError, match="inconsistent with the log"):
        evaluate_target(build_log(WORLD, invalid_decisions), build_uniform_distribution)
