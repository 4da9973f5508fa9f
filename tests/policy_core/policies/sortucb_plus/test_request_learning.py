"""`sortucb-plus` learns from context, eligibility and predictions, in seeded simulations."""

import pytest

from benchmarks.regret_tables import replan_every
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Scenario, simulate

ADS = {"a": [0.20, 0.15], "b": [0.14, 0.105], "c": [0.08, 0.06], "d": [0.05, 0.04]}
DEVICE_SCENARIO = Scenario(
    max_size=2,
    horizon=60_000,
    ads=ADS,
    context={"device": {"phone": 1, "desktop": 1}},
    effects=[
        {"when": {"device": "phone"}, "size_multipliers": [1, 0.5], "ad_multipliers": {"c": 4}}
    ],
)


def measure_final_loss(scenario, **conditions):
    """Return the share of the optimal reward that the last third of the rounds loses."""
    with replan_every(0.05):
        run = simulate(scenario, POLICIES["sortucb-plus"], 0, Conditions(**conditions))
    return run.share_lost(2 * scenario.horizon // 3, scenario.horizon)


@pytest.mark.parametrize(
    ("changes", "conditions"),
    [
        ({}, {}),
        ({}, {"click_delay": 1_000}),
        ({}, {"half_life": 30_000}),
        ({"swing": {"amplitude": 0.3, "period": 20_000}}, {}),
        ({"bids": {"spread": 1.6}, "dropout": 0.2}, {"holdout": "auto"}),
    ],
    ids=["steady", "delayed clicks", "discounting", "daily cycle", "bids and drop-out"],
)
def test_each_device_converges_to_its_own_page(changes, conditions):
    assert measure_final_loss(DEVICE_SCENARIO.changed(**changes), **conditions) < 0.02


def test_the_same_traffic_without_context_keeps_losing():
    assert measure_final_loss(DEVICE_SCENARIO, send_context=False) > 0.1


@pytest.mark.parametrize("dropout", [0, 0.2])
@pytest.mark.parametrize("general_kind", [{"candidates": list(ADS)}, {"exclude": ["retargeted"]}])
def test_ad_of_a_high_ctr_audience_is_not_overrated(general_kind, dropout):
    scenario = Scenario(
        max_size=1,
        horizon=60_000,
        ads={name: ctrs[:1] for name, ctrs in ADS.items()} | {"retargeted": [0.11]},
        dropout=dropout,
        requests=[
            {"share": 4, **general_kind},
            {"candidates": [*ADS, "retargeted"], "click_multiplier": 4},
        ],
    )
    assert measure_final_loss(scenario, holdout="auto") < 0.02


def test_ad_that_an_unrestricted_audience_alone_may_see_is_not_overrated():
    """Requests without `exclude` have no features, so only the cell model can tell them apart."""
    scenario = Scenario(
        max_size=1,
        horizon=60_000,
        ads={name: ctrs[:1] for name, ctrs in ADS.items()} | {"retargeted": [0.11]},
        requests=[{"share": 4, "exclude": ["retargeted"]}, {"click_multiplier": 4}],
    )
    assert measure_final_loss(scenario, holdout="auto") < 0.02
