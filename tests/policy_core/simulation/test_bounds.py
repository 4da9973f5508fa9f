from math import log

import pytest
from scipy.optimize import minimize_scalar

from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Scenario, simulate
from policy_core.simulation.bounds import compute_regret_bounds, find_violated_assumption
from service.scenario_files import load_scenario
from tests.policy_core.builders import build_scenario


def compute_kl(p, q):
    return p * log(p / q) + (1 - p) * log((1 - p) / (1 - q))


def test_theorem_1_matches_a_manual_calculation():
    """Size 2 is optimal with reward 1.0: the deltas are -0.1, 0.1, 0.4, and size 1 has gap 0.2."""
    scenario = Scenario(max_size=2, ads={"c": [0.2, 0.1], "a": [0.8, 0.6], "b": [0.5, 0.4]})
    log_horizon = log(10**6)
    ranking_regret = 32 * log_horizon * (0.4 / 0.3**2 + 2 * 0.1 / 0.2**2) + 2 * 0.4
    expected = ranking_regret + 3 * 0.2 + 8 * log_horizon / 0.2
    assert compute_regret_bounds(scenario).upper == pytest.approx(expected)


def test_theorem_2_equals_the_lai_robbins_bound_for_one_size():
    expected = (0.2 / compute_kl(0.3, 0.5) + 0.4 / compute_kl(0.1, 0.5)) * log(1000)
    scenario = build_scenario([0.5, 0.3, 0.1], [1], 1000)
    assert compute_regret_bounds(scenario).lower == pytest.approx(expected)


def test_theorem_2_includes_a_nearly_optimal_size():
    scenario = Scenario(max_size=2, ads={"a": [0.6, 0.45], "b": [0.2, 0.14]})
    min_kl = minimize_scalar(
        lambda q: compute_kl(0.45, q) + compute_kl(0.14, 0.6 - q), bounds=(0.45, 0.46)
    ).fun
    expected = 0.01 / min_kl * log(10**6)
    assert compute_regret_bounds(scenario).lower == pytest.approx(expected, rel=1e-4)


def test_sortucb_regret_is_below_theorem_1():
    scenario = load_scenario("paper-5x3")
    run = simulate(scenario, POLICIES["sortucb"], conditions=Conditions(batch=100))
    bounds = compute_regret_bounds(scenario)
    assert bounds.lower < run.regret < bounds.upper < run.optimal_rewards[-1]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("ties-12x4", "tied"),
        ("order-broken-30x4", "order"),
        ("kdd-search-ads", "position bias"),
        ("layouts-8x3", "layouts"),
    ],
)
def test_bounds_are_none_if_an_assumption_is_violated(name, reason):
    assert compute_regret_bounds(load_scenario(name)) is None
    assert reason in find_violated_assumption(load_scenario(name))
