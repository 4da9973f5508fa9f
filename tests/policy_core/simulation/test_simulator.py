from dataclasses import replace
from math import exp

import numpy as np
import pytest

from policy_core.domain.cells import HOLDOUT_GROUP, Segment, Stratum
from policy_core.domain.counts import DELAY_EDGES
from policy_core.planning.plan import PriorityPlan
from policy_core.planning.policy import ALL_FEATURES
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Scenario, World, simulate
from tests.policy_core.builders import build_scenario

UNIFORM = POLICIES["uniform"]
LARGE_BATCHES = Conditions(batch=5000)


def build_fixed_policy(*ads, recorded_inputs=None):
    """Build a policy that selects `ads`, in this order, whenever they are eligible."""

    def build_plan(policy_input, state, rng):
        if recorded_inputs is not None:
            recorded_inputs.append(policy_input)
        catalog = policy_input.catalog
        scores, priorities = np.zeros((1, 1, catalog.ad_count)), np.zeros((1, catalog.max_size))
        scores[0, 0, list(ads)] = np.arange(len(ads), 0, -1)
        priorities[0, len(ads) - 1] = 1
        return PriorityPlan(catalog, priorities, scores), state

    return replace(UNIFORM, plan=build_plan, supported_features=ALL_FEATURES)


def build_two_size_scenario(horizon=10_000, **fields):
    return build_scenario([0.4, 0.2, 0.1], [1, 0.8], horizon, **fields)


def test_regret_is_optimal_minus_served_expected_clicks():
    run = simulate(build_two_size_scenario(), build_fixed_policy(2), conditions=LARGE_BATCHES)
    assert run.regret == pytest.approx(10_000 * (0.48 - 0.1))
    assert run.share_lost(0, 5000) == pytest.approx(0.38 / 0.48)
    assert run.counts.clicks.sum() == pytest.approx(1000, abs=120)
    assert run.final_pages == [["c"]]


def test_optimal_page_has_the_best_ad_at_the_highest_weight():
    scenario = build_two_size_scenario(position_weights=[[1], [0.5, 1.5]])
    assert World(scenario).best_page() == ["b", "a"]
    assert World(scenario).click_rates(["a", "b"]) == pytest.approx([0.16, 0.24])
    run = simulate(scenario, build_fixed_policy(0, 1), conditions=LARGE_BATCHES)
    assert run.regret == pytest.approx(1600)


@pytest.mark.parametrize(("cost", "best_page", "net_reward"), [(0.35, ["c"], 0.65), (1.5, [], 0)])
def test_values_and_costs_determine_the_optimal_page(cost, best_page, net_reward):
    scenario = build_two_size_scenario(values={"c": 10}, cost_per_ad=cost, min_size=0)
    assert World(scenario).best_page() == best_page
    regret = simulate(scenario, build_fixed_policy(0), conditions=LARGE_BATCHES).regret
    assert regret == pytest.approx(10_000 * (net_reward - 0.4 + cost))


def test_layouts_accept_ctrs_by_class_or_by_size():
    layouts = [{"ads": ["b", "a"], "class": "side"}, {"ads": ["a"], "class": "top"}]
    scenario = Scenario(
        max_size=2, ads={"a": {"side": 0.1, "top": 0.5}, "b": [0.9, 0.2]}, layouts=layouts
    )
    assert World(scenario).click_rates(["b", "a"]) == [0.2, 0.1]
    run = simulate(scenario.changed(horizon=10_000), UNIFORM, conditions=LARGE_BATCHES)
    assert run.regret == pytest.approx(5000 * 0.2, rel=0.05)
    assert run.counts.cells.page_class.tolist() == [1, 2, 1]


def test_seed_determines_the_run():
    scenario = build_two_size_scenario(100)
    regrets = [simulate(scenario, POLICIES["thompson"], seed).regret for seed in (1, 1, 2)]
    assert regrets[0] == regrets[1] != regrets[2]


def test_default_batch_size_is_one_percent_of_the_round_count():
    policy_inputs = []
    policy = build_fixed_policy(0, recorded_inputs=policy_inputs)
    simulate(build_two_size_scenario(5000), policy, conditions=Conditions(half_life=9))
    assert policy_inputs
    for policy_input in policy_inputs:
        assert policy_input.now == policy_input.counts.round_count
        assert policy_input.batch_size == max(1, policy_input.now // 100)
        assert policy_input.sample_count == min(32, policy_input.batch_size)
        assert policy_input.catalog.half_life == 9


def test_event_truncates_the_batch_and_changes_the_ctrs():
    events = [{"round": 3000, "ads": {"a": [0.1, 0.1], "new": [0.9, 0.1]}, "remove": ["b"]}]
    scenario, batches = build_two_size_scenario(events=events), []
    run = simulate(scenario, build_fixed_policy(1, 0), 0, LARGE_BATCHES, batches.append)
    assert [batch.round_range.start for batch in batches] == [0, 3000, 8000]
    assert run.compute_regret(0, 3000) == pytest.approx(0)
    assert run.optimal_rewards[-1] == pytest.approx(3000 * 0.48 + 7000 * 0.9)
    assert run.counts.impressions[run.counts.cells.ad == 1].sum() == 3000


def test_swing_scales_every_ctr_with_a_random_phase():
    scenario = build_two_size_scenario(20_000, swing={"amplitude": 0.5, "period": 20_000})
    first_run, second_run = (simulate(scenario, build_fixed_policy(0), seed) for seed in (0, 1))
    multipliers = np.diff(first_run.optimal_rewards) / np.diff(first_run.rounds) / 0.48
    assert (multipliers.min(), multipliers.max()) == pytest.approx((0.5, 1.5), abs=0.01)
    assert first_run.optimal_rewards[-1] == pytest.approx(20_000 * 0.48)
    assert first_run.optimal_rewards[1] != second_run.optimal_rewards[1]


def test_swing_period_limits_the_batch_size():
    batches = []
    scenario = build_two_size_scenario(3000, swing={"amplitude": 0.5, "period": 500})
    simulate(scenario, build_fixed_policy(0), watch=batches.append)
    assert max(len(batch.round_range) for batch in batches) == 10


def test_each_request_kind_is_counted_in_its_own_strata():
    kinds = [{"share": 3, "max_size": 1, "click_multiplier": 2}, {"exclude": ["a"]}]
    scenario = build_two_size_scenario(40_000, requests=kinds)
    run = simulate(scenario, build_fixed_policy(0, 1), 0, replace(LARGE_BATCHES, holdout=0.1))
    single_ad_stratum = Stratum.from_segment(Segment(max_size=1))
    expected = {single_ad_stratum: 27_000, Stratum.from_segment(Segment(restricted=True)): 9000}
    expected |= {
        stratum._replace(group_index=HOLDOUT_GROUP): decision_count / 9
        for stratum, decision_count in expected.items()
    }
    assert run.counts.decisions == pytest.approx(expected, rel=0.1)
    cells = run.counts.cells
    single_ad_clicks = run.counts.clicks[cells.stratum_key == single_ad_stratum.key].sum()
    assert single_ad_clicks == pytest.approx(21_600, rel=0.03)
    assert run.counts.impressions[cells.restricted & (cells.ad == 0)].sum() == 0
    assert run.final_pages == [["a"], ["b", "c"]]


@pytest.mark.parametrize(
    ("distribution", "arrived_fraction"),
    [("exponential", 1 - (1 - exp(-5)) / 5), ("pareto", 1 - (1 - 11**-0.5) / 5)],
)
def test_click_arrivals_follow_the_delay_distribution(distribution, arrived_fraction):
    conditions = replace(LARGE_BATCHES, click_delay=20_000, delay_law=distribution)
    counts = simulate(build_two_size_scenario(100_000), build_fixed_policy(0), 0, conditions).counts
    assert counts.clicks.sum() == pytest.approx(40_000 * arrived_fraction, rel=0.015)
    assert counts.delays.sum() == counts.clicks.sum()
    assert not counts.delays[DELAY_EDGES > 200_000].any()


def test_policy_that_does_not_support_the_scenario_is_rejected():
    with pytest.raises(ValueError, match="does not support ad values"):
        simulate(build_two_size_scenario(values={"a": 2}), POLICIES["sortucb"])
