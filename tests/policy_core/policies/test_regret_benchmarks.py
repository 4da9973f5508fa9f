"""Small seeded versions of the regret benchmarks."""

from dataclasses import replace
from statistics import geometric_mean, median

import pytest

from benchmarks import scenario_variants
from benchmarks.generated_scenarios import generate_scenario
from policy_core.analysis.regret import update_regret
from policy_core.model.time_effects import compute_drift_confidence
from policy_core.planning import policy as policy_module
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, World, simulate
from service.scenario_files import load_scenario
from tests.policy_core.builders import build_scenario

BASE_SCENARIO = load_scenario("ads-20x4")
SORTUCB_PLUS, THOMPSON = POLICIES["sortucb-plus"], POLICIES["thompson"]


@pytest.fixture(autouse=True)
def _long_plan_lifetime(monkeypatch):
    monkeypatch.setattr(policy_module, "REPLAN_GROWTH", 0.07)


def simulate_seeds(scenario, policy=SORTUCB_PLUS, **conditions):
    return [simulate(scenario, policy, seed, Conditions(**conditions)) for seed in range(3)]


def compute_median_regret(scenario, start_round=0, **options):
    runs = simulate_seeds(scenario, **options)
    return median(run.compute_regret(start_round, scenario.horizon) for run in runs)


def compute_drift_confidences(scenario, **conditions):
    runs = simulate_seeds(scenario, **conditions)
    return [compute_drift_confidence(run.state.time_effects) for run in runs]


def test_sortucb_plus_has_under_half_the_regret_of_thompson():
    built_in_scenarios = map(load_scenario, ["ads-20x4", "kdd-search-ads", "warped-30x5"])
    ratios = [
        compute_median_regret(scenario) / compute_median_regret(scenario, policy=THOMPSON)
        for scenario in (*built_in_scenarios, generate_scenario(3), generate_scenario(6))
    ]
    assert geometric_mean(ratios) < 0.45
    assert max(ratios) < 1


def test_delay_correction_reduces_regret_under_delayed_clicks():
    def plan_without_delays(policy_input, state, rng):
        counts = replace(policy_input.counts, delays=0 * policy_input.counts.delays)
        return SORTUCB_PLUS.plan(replace(policy_input, counts=counts), state, rng)

    uncorrected = replace(SORTUCB_PLUS, plan=plan_without_delays)
    baseline_regret = compute_median_regret(BASE_SCENARIO, policy=uncorrected, click_delay=50_000)
    assert compute_median_regret(BASE_SCENARIO, click_delay=50_000) < 0.6 * baseline_regret


def test_better_ad_added_mid_run_is_adopted_within_20_000_rounds():
    scenario = BASE_SCENARIO.changed(horizon=200_000)
    assert scenario_variants.measure_adoption_delay(scenario, 0, Conditions(batch=1000)) < 20_000


def test_discounting_reduces_regret_after_a_ctr_drop():
    scenario = scenario_variants.add_ctr_drop(BASE_SCENARIO)
    options = {"start_round": 500_000, "batch": 8000}
    regret = compute_median_regret(scenario, half_life=1e5, **options)
    assert regret < compute_median_regret(scenario, **options)
    assert regret < compute_median_regret(scenario, policy=THOMPSON, half_life=1e5, **options)


def test_policy_converges_under_shared_ctr_oscillation():
    scenario = scenario_variants.add_ctr_oscillation(
        BASE_SCENARIO.changed(horizon=300_000), 100_000
    )
    runs = simulate_seeds(scenario, holdout=0.01)
    assert median(run.share_lost(250_000, 300_000) for run in runs) < 0.03


@pytest.mark.parametrize("requests", [[{}], [{"exclude": ["c"]}, {"share": 0.001}]])
def test_ads_resume_after_a_low_ctr_period_of_empty_pages(requests):
    """Ad a is profitable 2/3 of the time. Ad c, if present, always is, but is rarely eligible."""
    ctrs = [0.05, 0.02, 0.3][: len(requests) + 1]
    scenario = build_scenario(ctrs, [1], 900_000, min_size=0, cost_per_ad=0.0425, requests=requests)
    for run in simulate_seeds(scenario_variants.add_ctr_oscillation(scenario, 300_000), batch=1500):
        assert run.share_lost(300_000, 900_000) < 0.2
        assert run.counts.impressions.sum() < 0.9 * scenario.horizon


def test_click_delay_is_not_detected_as_drift():
    scenario = BASE_SCENARIO.changed(horizon=100_000)
    conditions = {"click_delay": 5000, "delay_law": "pareto", "batch": 1000}
    assert compute_drift_confidences(scenario, **conditions) == [0, 0, 0]


def test_drift_is_detected_despite_click_delay():
    scenario = scenario_variants.add_ctr_oscillation(
        BASE_SCENARIO.changed(horizon=300_000), 100_000
    )
    assert min(compute_drift_confidences(scenario, click_delay=1000)) > 0.5


def test_high_ctr_single_ad_segment_does_not_bias_the_page_size():
    runs = simulate_seeds(scenario_variants.add_mobile_segment(BASE_SCENARIO))
    assert [len(run.final_pages[0]) for run in runs] == [2, 2, 2]


def test_phases_progress_from_elimination_to_ucb_with_few_transitions():
    for run in simulate_seeds(BASE_SCENARIO):
        assert (run.phases[0][1], run.phases[-1][1]) == ("elimination", "ucb")
        assert len(run.phases) <= 7


@pytest.mark.parametrize("scenario_name", ["ads-20x4", "paper-6x4", "zozo-men"])
def test_estimated_regret_is_within_30_percent_of_true_regret(scenario_name):
    scenario = load_scenario(scenario_name)
    ratios = [
        update_regret(World(scenario).catalog, run.counts, None).total_regret / run.regret
        for run in simulate_seeds(scenario, holdout=0.01)
    ]
    assert median(ratios) == pytest.approx(1, abs=0.3)
