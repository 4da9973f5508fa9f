"""Invariants that every registered policy must satisfy."""

from dataclasses import replace
from itertools import combinations
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy_core.domain.catalog import Catalog
from policy_core.domain.counts import EMPTY_COUNTS
from policy_core.planning.policy import PolicyInput
from policy_core.planning.sampling import PageDistribution
from policy_core.planning.state import decode_state, encode_state
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, World, simulate
from tests.policy_core.builders import (
    build_expected_counts,
    build_scenario,
    catalogs,
    enumerate_feasible_pages,
    requests,
)

LEARNING_POLICIES = {name: policy for name, policy in POLICIES.items() if name != "uniform"}
parametrize_learning_policies = pytest.mark.parametrize(
    "policy", LEARNING_POLICIES.values(), ids=LEARNING_POLICIES
)
parametrize_ranked_ucb_policies = pytest.mark.parametrize(
    "policy_name", ["sortucb", "sortucb-s", "combucb1", "mpmab-s"]
)


def build_large_gap_scenario(policy, horizon=12_000, **overrides):
    """The optimal page is {a, b}. A layout-only policy gets every page of up to three ads."""
    if "sizes" not in policy.supported_features:
        pages = [list(ads) for size in (1, 2, 3) for ads in combinations("abcd", size)]
        overrides["layouts"] = [{"ads": ads, "class": str(len(ads))} for ads in pages]
    return build_scenario([0.98, 0.68, 0.36, 0.02], [1, 0.98, 0.65], horizon, **overrides)


@pytest.fixture(scope="module", params=POLICIES)
def checkpoint(request):
    """A policy, with its input and state after 3,000 rounds of delayed clicks."""
    policy = POLICIES[request.param]
    scenario = build_large_gap_scenario(policy, horizon=3000)
    run = simulate(scenario, policy, conditions=Conditions(batch=100, click_delay=50, holdout=0.05))
    return policy, PolicyInput(World(scenario).catalog, run.counts, now=3000), run.state


def round_trip_state(policy, state):
    return policy.load_state(decode_state(encode_state({"state": state}))["state"])


def sample_pages(plan, page_count=40):
    distribution, rng = PageDistribution(plan), Random(0)
    return [distribution.sample_page(rng) for _ in range(page_count)]


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
@settings(max_examples=25)
@given(data=st.data())
def test_only_feasible_pages_are_served_for_any_previous_state(policy, data):
    """The state is reused across unrelated catalogs and counts, as after a settings change."""
    rng, state = np.random.default_rng(0), None
    for now in (10.0, 20.0, 15.0):
        catalog = data.draw(catalogs(policy.supported_features))
        request = data.draw(requests(catalog))
        impressions = data.draw(st.sampled_from([0, 3, 10**6]))
        counts = build_expected_counts(rng.random((5, 3)), impressions)
        plan, state = policy.plan(PolicyInput(catalog, counts, now, sample_count=4), state, rng)
        distribution = PageDistribution(plan, request)
        pages = {distribution.sample_page(Random(seed)).page for seed in range(8)}
        assert pages <= set(enumerate_feasible_pages(catalog, request))
        arrays = [value for value in vars(plan).values() if isinstance(value, np.ndarray)]
        assert all(np.isfinite(array).all() for array in arrays)


def test_state_round_trip_gives_the_same_plan(checkpoint):
    policy, policy_input, state = checkpoint
    loaded_state = round_trip_state(policy, state)
    expected_plan, expected_state = policy.plan(policy_input, state, np.random.default_rng(1))
    plan, next_state = policy.plan(policy_input, loaded_state, np.random.default_rng(1))
    assert (sample_pages(plan), plan.phase) == (sample_pages(expected_plan), expected_plan.phase)
    # Loading converts the simulator's integer times to floats, which are encoded differently.
    assert encode_state({"state": round_trip_state(policy, next_state)}) == encode_state(
        {"state": round_trip_state(policy, expected_state)}
    )


def test_planning_mutates_neither_state_nor_counts(checkpoint):
    policy, policy_input, state = checkpoint
    counts = policy_input.counts
    inputs = {"state": state, "counts": [counts.impressions, counts.clicks]}
    expected = encode_state(inputs)
    policy.plan(replace(policy_input, now=4000), state, np.random.default_rng(1))
    assert encode_state(inputs) == expected


def test_planning_tolerates_counts_reset_to_empty(checkpoint):
    policy, policy_input, state = checkpoint
    empty_input = replace(policy_input, counts=EMPTY_COUNTS)
    plan, _ = policy.plan(empty_input, state, np.random.default_rng(1))
    assert all(sample.page.ads for sample in sample_pages(plan))


@parametrize_learning_policies
def test_policy_converges_to_the_optimal_page(policy):
    scenario = build_large_gap_scenario(policy, 60_000)
    run = simulate(scenario, policy, conditions=Conditions(batch=500))
    assert set(run.final_pages[0]) == {"a", "b"}
    assert run.share_lost(50_000, 60_000) < 0.02


@parametrize_learning_policies
def test_restricted_request_converges_to_its_optimal_feasible_page(policy):
    request_kinds = [{"share": 3}, {"exclude": ["a"], "max_size": 2}]
    scenario = build_large_gap_scenario(policy, 60_000, requests=request_kinds)
    run = simulate(scenario, policy, conditions=Conditions(batch=500))
    assert set(run.final_pages[1]) == {"b", "c"}


@parametrize_learning_policies
def test_policy_uses_counts_collected_by_another_policy(policy):
    scenario = build_large_gap_scenario(policy, 100_000)
    counts = simulate(scenario, POLICIES["uniform"], conditions=Conditions(batch=10**5)).counts
    policy_input = PolicyInput(World(scenario).catalog, counts)
    plan, _ = policy.plan(policy_input, None, np.random.default_rng(0))
    assert all(3 not in sample.page.ads for sample in sample_pages(plan))


@parametrize_ranked_ucb_policies
def test_ucb_state_is_under_one_megabyte_for_10_000_ads(policy_name):
    rng = np.random.default_rng(0)
    counts = build_expected_counts(rng.random((10_000, 10)), rng.integers(1000, 2000, (10_000, 10)))
    policy_input = PolicyInput(Catalog.from_ad_count(10_000, 10), counts)
    plan, state = POLICIES[policy_name].plan(policy_input, None, rng)
    assert len(encode_state(state)) < 1_000_000
    assert len(set(sample_pages(plan, 1)[0].page.ads)) > 1


@parametrize_ranked_ucb_policies
def test_ucb_policies_assign_positions_uniformly(policy_name):
    scenario = build_scenario([0.9, 0.5], [0.2, 1], 20_000, min_size=2)
    counts = simulate(scenario, POLICIES[policy_name], conditions=Conditions(batch=400)).counts
    is_first_position = (counts.cells.ad == 0) & (counts.cells.position == 0)
    assert counts.impressions[is_first_position].sum() == pytest.approx(10_000, rel=0.1)
