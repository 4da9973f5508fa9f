"""Page selection by `sortucb-plus`, and by `thompson` where the two have the same contract."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import Segment, Stratum
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.request import Request
from policy_core.planning.policy import PolicyInput
from policy_core.policies import POLICIES
from tests.policy_core.builders import build_expected_counts, catalogs, select_ad_sets, select_pages

SORTUCB_PLUS = POLICIES["sortucb-plus"]
parametrize_policies = pytest.mark.parametrize(
    "policy", [SORTUCB_PLUS, POLICIES["thompson"]], ids=lambda policy: policy.name
)


def build_plan(catalog, counts, policy=SORTUCB_PLUS, **input_fields):
    policy_input = PolicyInput(catalog, counts, **input_fields)
    return policy.plan(policy_input, None, np.random.default_rng(0))[0]


def enumerate_cells(catalog, *strata):
    return get_action_space(catalog).enumerate_cells({*strata} or {Stratum()})


@parametrize_policies
@pytest.mark.parametrize(
    ("catalog_fields", "expected_ads"),
    [
        ({}, {0, 1}),
        ({"values": np.array([1, 1, 1, 8.0])}, {3, 0}),
        ({"cost_per_ad": 0.15}, {0}),
        ({"cost_per_ad": 0.35}, {0}),
        ({"cost_per_ad": 0.35, "min_size": 0}, set()),
        ({"active": np.array([False, True, True, True])}, {1, 2}),
    ],
)
def test_selects_page_with_highest_net_reward(policy, catalog_fields, expected_ads):
    catalog = Catalog.from_ad_count(4, 3)
    cells = enumerate_cells(catalog)
    clicks = np.outer([3000, 2000, 1000, 500], [100, 80, 50])[cells.ad, cells.size - 1]
    counts = Counts(cells, np.full(len(cells), 10**6), clicks)
    plan = build_plan(replace(catalog, **catalog_fields), counts, policy)
    assert select_ad_sets(plan) == {frozenset(expected_ads)}


@parametrize_policies
def test_prior_counts_determine_selection_of_a_new_slot(policy):
    prior_counts = build_expected_counts([[0.01], [0.3], [0.1]], 10**5)
    plan = build_plan(Catalog.from_ad_count(3, 1), EMPTY_COUNTS, policy, prior_counts=prior_counts)
    assert select_ad_sets(plan) == {frozenset({1})}


def test_best_ad_is_assigned_to_best_position_even_if_last():
    catalog = replace(Catalog.from_ad_count(2, 2), min_size=2)
    cells = enumerate_cells(catalog)
    clicks = np.array([3000, 1000])[cells.ad] * (1 + cells.position)
    plan = build_plan(catalog, Counts(cells, np.full(len(cells), 10**5), clicks))
    assert set(select_pages(plan)) == {Page((1, 0))}


def test_ad_is_served_only_to_segments_where_reward_exceeds_cost():
    catalog = replace(Catalog.from_ad_count(1, 1), min_size=0, cost_per_ad=0.15)
    high_ctr_stratum = Stratum.from_segment(Segment(max_size=1))
    cells = enumerate_cells(catalog, Stratum(), high_ctr_stratum)
    clicks = np.where(cells.stratum_key == high_ctr_stratum.key, 20_000, 10_000)
    plan = build_plan(catalog, Counts(cells, np.full(2, 10**5), clicks))
    assert set(select_pages(plan)) == {Page(())}
    assert set(select_pages(plan, Request(max_size=1))) == {Page((0,))}


@pytest.mark.parametrize(
    "catalog",
    [
        Catalog.from_ad_count(4, 1),
        Catalog.from_ad_count(4, 4),
        replace(Catalog.from_ad_count(4, 1), layouts=tuple(Page((ad,), 1) for ad in range(4))),
    ],
    ids=["smaller", "larger", "layouts"],
)
def test_ad_ranking_transfers_to_unobserved_classes(catalog):
    size_two_counts = build_expected_counts(np.outer([0.01, 0.03, 0.3, 0.1], [1, 1]), [0, 10**5])
    pages = select_pages(build_plan(catalog, size_two_counts), Request(max_size=1))
    assert sum(page.ads == (2,) for page in pages) >= 30


def test_sufficient_evidence_overrides_shared_ranking():
    counts = build_expected_counts([[0.3, 0.05], [0.2, 0.1], [0.1, 0.15]], 10**4)
    plan = build_plan(Catalog.from_ad_count(3, 2), counts)
    assert select_ad_sets(plan, Request(1, 1)) == {frozenset({0})}
    assert select_ad_sets(plan, Request(2, 2)) == {frozenset({1, 2})}


def test_selects_best_of_100_layout_classes():
    layouts = tuple(Page((index % 10, 10 + index // 10), index + 1) for index in range(100))
    catalog = replace(Catalog.from_ad_count(20, 2), layouts=layouts)
    cells = enumerate_cells(catalog)
    counts = Counts(cells, np.full(200, 10**4), np.where(cells.page_class == 38, 900, 300))
    assert set(select_pages(build_plan(catalog, counts))) == {layouts[37]}


@parametrize_policies
@given(data=st.data(), scale=st.sampled_from([1, 30, 10**6, 10**13]), seed=st.integers(0, 999))
def test_scores_are_finite_for_arbitrary_counts(policy, data, scale, seed):
    rng, state = np.random.default_rng(seed), None
    catalog = replace(data.draw(catalogs()), half_life=data.draw(st.sampled_from([None, 1.0])))
    strata = [
        Stratum.from_segment(Segment(min_size, max_size))
        for min_size in range(3)
        for max_size in range(2, seed % 9 + 3)
    ]
    cells = enumerate_cells(catalog, *strata)
    for now in (0.0, 1.0, 1e6):
        impressions = rng.integers(0, scale + 1, len(cells)) * (rng.random(len(cells)) < 0.7)
        ctrs = data.draw(st.sampled_from([[0], [1], [0, 1], [1e-9, 0.01, 0.99]]))
        clicks = (impressions * rng.choice(ctrs, len(cells))).astype(int)
        policy_input = PolicyInput(catalog, Counts(cells, impressions, clicks), now)
        plan, state = policy.plan(policy_input, state, rng)
        if not plan.is_uniform:
            assert np.isfinite(plan.scores).all()
            assert (np.isfinite(plan.position_weights) & (plan.position_weights > 0)).all()
