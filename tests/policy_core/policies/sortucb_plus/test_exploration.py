"""The conditions under which a plan explores an ad."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import Cells, Segment, Stratum, encode_cell_key
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.request import Request
from policy_core.domain.request_features import build_request_observations
from policy_core.evidence.weighting import Evidence, compute_evidence
from policy_core.model.fit import fit_counts
from policy_core.planning.policy import PolicyInput
from policy_core.policies.sortucb_plus import POLICY, SortUcbPlusConfig
from policy_core.policies.sortucb_plus.exploration import compute_exploration_input, sample_plan
from tests.policy_core.builders import build_counts, build_expected_counts, select_pages

CONFIG = SortUcbPlusConfig()
TWO_AD_CATALOG = Catalog.from_ad_count(2, 1)


def build_sampled_plan(counts, catalog, **overrides):
    """Sample a plan, replacing the fields of its `ExplorationInput` with `overrides`."""
    fit = fit_counts(catalog, counts)
    weighting = compute_evidence(PolicyInput(catalog, counts), None, None)
    exploration = compute_exploration_input(weighting, counts.round_count, fit, CONFIG.exploration)
    exploration, rng = exploration._replace(**overrides), np.random.default_rng(0)
    return sample_plan(fit, fit.compute_mean_plan(), exploration, 4000, rng, CONFIG)


def is_second_ad_explored(click_count, best_ad_impressions=10**5, **overrides):
    """The best ad has a CTR of 5%. The second has `click_count` clicks in 1,000 impressions."""
    impressions = [[best_ad_impressions], [1000]]
    counts = build_counts(impressions, [[best_ad_impressions // 20], [click_count]])
    return Page((1,)) in select_pages(build_sampled_plan(counts, TWO_AD_CATALOG, **overrides))


@pytest.mark.parametrize("best_ad_impressions", [10**4, 10**6, 10**8])
def test_ad_two_standard_deviations_below_best_is_explored_at_any_round_count(best_ad_impressions):
    assert is_second_ad_explored(36, best_ad_impressions)


def test_ad_with_upper_bound_below_best_is_not_explored():
    assert not is_second_ad_explored(30)


def test_upper_bound_increases_with_expected_future_clicks():
    assert is_second_ad_explored(30, expected_future_clicks=1e9)
    assert not is_second_ad_explored(36, expected_future_clicks=100.0)


def test_pending_clicks_suppress_repeated_exploration():
    assert not is_second_ad_explored(36, pending_clicks=np.array([[0.0, 30.0]]))


def test_pending_clicks_at_one_size_do_not_reduce_bounds_at_another():
    counts = build_expected_counts([[0.05, 0.04], [0.03, 0.02]], [10**5, 0])
    catalog, pending_clicks = Catalog.from_ad_count(2, 2), np.array([[1000.0, 1000.0], [0, 0]])
    plan = build_sampled_plan(counts, catalog, pending_clicks=pending_clicks)
    expected_bounds = build_sampled_plan(counts, catalog).pruner.relative_ad_bounds[1]
    assert plan.pruner.relative_ad_bounds[1] == pytest.approx(expected_bounds, rel=0.02)


def test_ties_between_unserved_ads_are_not_broken_by_ad_index():
    pages = select_pages(build_sampled_plan(EMPTY_COUNTS, Catalog.from_ad_count(1000, 1)))
    assert np.median([page.ads for page in pages]) == pytest.approx(500, abs=50)


def test_horizon_has_a_floor_when_all_evidence_is_discounted():
    counts = build_expected_counts([[0.05], [0.01]], 10**7)
    weighting = compute_evidence(PolicyInput(TWO_AD_CATALOG, counts), None, None)
    no_evidence = Evidence(counts.cells, np.zeros(2), np.zeros(2))
    weighting = weighting._replace(discounted=no_evidence, own_discounted=no_evidence)
    fit = fit_counts(TWO_AD_CATALOG, counts)
    exploration = compute_exploration_input(weighting, counts.round_count, fit, CONFIG.exploration)
    assert exploration.expected_future_clicks > 1000


def test_first_sample_is_the_posterior_mean():
    counts = build_expected_counts([[0.3, 0.2], [0.2, 0.1], [0.1, 0.1]], 30)
    catalog = Catalog.from_ad_count(3, 2)
    plan = build_sampled_plan(counts, catalog)
    mean_plan = fit_counts(catalog, counts).compute_mean_plan()
    assert (plan.ctrs[0] == mean_plan.ctrs[0]).all()
    assert (plan.position_weights[0] == mean_plan.position_weights[0]).all()


def test_horizon_grows_with_the_round_count_so_that_an_excluded_ad_is_explored_again():
    counts = build_counts([[10**12], [1000]], [[10**12 // 20], [30]])
    assert Page((1,)) in select_pages(build_sampled_plan(counts, TWO_AD_CATALOG))


def test_class_bound_ignores_the_catalog_value_of_an_ad_that_never_wins_on_its_bids():
    stratum = Stratum.from_segment(Segment(restricted=True))
    keys, impressions, clicks = (
        encode_cell_key(np.arange(1), 0, 1, 0, stratum.key),
        [10**6],
        [10**4],
    )
    counts = Counts(Cells(keys), np.array(impressions), np.array(clicks))
    requests = [Request(candidates=(0, 1), values=(1.0, 0.001))]
    observations = build_request_observations(
        requests, np.arange(1), keys, counts.impressions, counts.clicks, 0.0
    )
    catalog = replace(TWO_AD_CATALOG, values=np.array([1.0, 100.0]))
    policy_input = PolicyInput(catalog, counts, observations=observations)
    plan, _ = POLICY.plan(policy_input, None, np.random.default_rng(0))
    assert plan.pruner.relative_class_bounds[0] < 0.05
