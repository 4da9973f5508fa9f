"""Scenarios with context, drop-out, bids, predictions and page rules."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from policy_core.domain.cells import POLICY_GROUP, Stratum, encode_cell_key
from policy_core.domain.observations import merge_observations
from policy_core.domain.request_features import build_request_observations
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, WarmStart, World, simulate
from tests.policy_core.builders import build_scenario
from tests.policy_core.planning.strategies import enumerate_allowed_pages
from tests.policy_core.simulation.test_simulator import build_fixed_policy

CONTEXT = {
    "context": {"device": {"phone": 3, "desktop": 1}, "country": {"DE": 1, "FR": 1}},
    "effects": [
        {"when": {"device": "desktop"}, "click_multiplier": 0.5, "size_multipliers": [1, 0.5]},
        {"when": {"device": "phone", "country": "FR"}, "ad_multipliers": {"c": 5}},
    ],
}
ALL_FIELDS = CONTEXT | {
    "dropout": 0.3,
    "bids": {"spread": 1.6},
    "predictions": {"bias": 1.5, "noise": 1.2},
    "groups": {"a": "acme", "b": "acme"},
    "max_per_group": 1,
    "cost_per_ad": 0.1,
    "min_size": 0,
    "requests": [{"bid_multipliers": {"d": 3}}, {"pinned": ["b"], "exclude": ["d"]}],
}
LAYOUTS = [{"ads": list(ads), "class": ads[0]} for ads in ("a", "ab", "b", "bc", "cd", "da")]
BATCHES = Conditions(batch=500)


def build_feature_scenario(horizon=2000, **fields):
    return build_scenario([0.4, 0.2, 0.1, 0.05], [1, 0.8], horizon, **fields)


def test_regret_is_against_the_best_page_of_each_context():
    scenario = build_feature_scenario(100_000, **CONTEXT)
    world = World(scenario)
    assert world.best_page() == ["a", "b"]
    assert world.best_page(context={"country": "FR"}) == ["c", "a"]
    assert world.best_page(context={"device": "desktop"}) == ["a"]
    assert world.click_rates(["a", "c"], {"device": "desktop"}) == pytest.approx([0.08, 0.02])
    for send_context in (True, False):
        conditions = Conditions(batch=20_000, send_context=send_context)
        run = simulate(scenario, build_fixed_policy(0, 1), conditions=conditions)
        assert run.regret == pytest.approx(100_000 * (0.375 * 0.24 + 0.25 * 0.08), rel=0.01)
        assert run.counts.clicks.sum() == pytest.approx(100_000 * 0.39, rel=0.02)
        assert set(run.counts.cells.restricted) == {send_context}
        assert (run.observations is not None) == bool(run.catalog.context_features) == send_context


@pytest.mark.parametrize("layouts", [None, LAYOUTS])
def test_served_pages_are_allowed_and_their_regret_equals_brute_force(layouts):
    scenario = build_feature_scenario(400, **ALL_FIELDS, layouts=layouts)
    world, conditions = World(scenario), Conditions(batch=100, holdout=0.3)
    run = simulate(scenario, POLICIES["sortucb-plus"], conditions=conditions)

    def compute_net_reward(request, page):
        bids = dict(zip(request.candidates, request.values, strict=True))
        ctrs = world.click_rates(world.get_ad_names(page.ads), dict(request.context))
        return sum(ctr * bids[ad] - 0.1 for ad, ctr in zip(page.ads, ctrs, strict=True))

    assert len(run.request_sample) == 400
    for request, page, _, regret in run.request_sample:
        pages = enumerate_allowed_pages(world.catalog, request)
        assert page in pages
        best_reward = max(compute_net_reward(request, other) for other in pages)
        assert regret == pytest.approx(best_reward - compute_net_reward(request, page), abs=1e-8)
    assert run.regret == pytest.approx(sum(served.regret for served in run.request_sample))


@pytest.mark.parametrize("fields", [ALL_FIELDS, CONTEXT | {"requests": [{"exclude": ["b"]}, {}]}])
def test_observations_equal_those_that_the_service_builds_from_the_same_requests(fields):
    run = simulate(build_feature_scenario(**fields), build_fixed_policy(0, 2), conditions=BATCHES)
    rows = [
        (index, encode_cell_key(ad, 0, len(page.ads), position, Stratum.from_request(request).key))
        for index, (request, page, _, _) in enumerate(run.request_sample)
        for position, ad in enumerate(page.ads)
    ]
    (indices, keys), ones = np.array(rows).T, np.ones(len(rows))
    requests = [served.request for served in run.request_sample]
    expected = build_request_observations(requests, indices, keys, ones, ones, 0.0)
    expected = merge_observations([expected], None)
    assert run.observations.row_keys.tolist() == expected.row_keys.tolist()
    assert run.observations.impressions.tolist() == expected.impressions.tolist()


def test_dropout_bids_and_predictions_have_the_specified_distributions():
    scenario = build_feature_scenario(
        dropout=0.3,
        bids={"spread": 1.6},
        predictions={"noise": 1.2, "signal": 0.5},
        values={"c": 2},
        requests=[{"bid_multipliers": {"c": 3}}],
    )
    sample = simulate(scenario, build_fixed_policy(0), conditions=BATCHES).request_sample
    rows = [zip(r.candidates, r.values, r.predicted_ctrs, strict=True) for r, *_ in sample]
    logs = np.log([(bid, ctr) for row in rows for ad, bid, ctr in row if ad == 2])
    assert len(logs) == pytest.approx(1400, rel=0.05)
    assert np.exp(logs.mean(axis=0)) == pytest.approx([6, (0.1 * 0.1875) ** 0.5], rel=0.04)
    assert np.exp(logs.std(axis=0)) == pytest.approx([1.6, 1.2], rel=0.03)


def test_prediction_bias_is_fixed_for_each_ad():
    scenario = build_feature_scenario(50, predictions={"bias": 1.5})
    [predictions] = {
        r.predicted_ctrs for r, *_ in simulate(scenario, build_fixed_policy(0)).request_sample
    }
    assert len({round(ratio, 6) for ratio in np.divide(predictions, [0.4, 0.2, 0.1, 0.05])}) == 4


def test_snapshots_hold_the_clicks_that_have_arrived_and_follow_growth_and_events():
    inputs, events = [], [{"round": 4010, "remove": ["d"]}]
    scenario = build_feature_scenario(5000, **CONTEXT, events=events)
    policy = build_fixed_policy(0, recorded_inputs=inputs)
    run = simulate(scenario, policy, conditions=Conditions(batch=50, click_delay=1000))
    refreshed = [new for old, new in pairwise(inputs) if new.observations is not old.observations]
    assert [entry.now for entry in refreshed if 3850 < entry.now < 4200] == [4000, 4010, 4160]
    for entry in (*refreshed, run):
        assert entry.observations.clicks.sum() == entry.counts.clicks.sum()
        assert entry.observations.impressions.sum() == entry.counts.impressions.sum()


def test_half_life_discounts_a_late_click_as_much_as_its_impression():
    scenario = build_scenario([1.0], [1], 4000, context={"device": {"phone": 1}})
    conditions = Conditions(batch=100, click_delay=200, half_life=1000)
    observations = simulate(scenario, build_fixed_policy(0), conditions=conditions).observations
    ages = np.arange(4000)
    weights = 0.5 ** (ages / 1000)
    assert observations.impressions.sum() == pytest.approx(weights.sum(), rel=0.01)
    assert observations.clicks.sum() == pytest.approx(weights @ -np.expm1(-ages / 200), rel=0.02)


def test_warm_start_reaches_only_the_policy():
    scenario, inputs = build_feature_scenario(**CONTEXT), []
    earlier = simulate(scenario, build_fixed_policy(1), conditions=BATCHES)
    warm_start, policy = (
        WarmStart(earlier.counts, earlier.observations),
        build_fixed_policy(0, recorded_inputs=inputs),
    )
    run = simulate(scenario, policy, conditions=BATCHES, warm_start=warm_start)
    assert all(entry.prior_counts is earlier.counts for entry in inputs)
    assert [entry.observations.impressions.sum() for entry in inputs] == [2000, 2500, 3000, 3500]
    assert inputs[0].observations.mean_times.max() < 0
    assert run.observations.impressions.sum() == run.counts.round_count == 2000


def test_auto_holdout_share_falls_as_the_holdout_gathers_clicks():
    conditions = replace(BATCHES, holdout="auto")
    counts = simulate(build_feature_scenario(50_000), build_fixed_policy(0), 0, conditions).counts
    holdout_count = sum(
        n for stratum, n in counts.decisions.items() if stratum.group_index != POLICY_GROUP
    )
    assert 20 < holdout_count < 150


def test_a_policy_runs_without_the_information_that_it_cannot_use_but_not_without_the_rules():
    scenario = build_feature_scenario(**ALL_FIELDS)
    sample = simulate(scenario, POLICIES["thompson"], conditions=BATCHES).request_sample
    assert {(request.context, request.predicted_ctrs) for request, *_ in sample} == {((), None)}
    with pytest.raises(ValueError, match="does not support a candidate's value"):
        simulate(build_feature_scenario(bids={"spread": 2}), POLICIES["sortucb"])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"effects": [{"when": {"os": "x"}}]}, "effects.0.when: context has no feature 'os'"),
        ({"effects": [{"when": {"device": "tv"}}]}, "feature 'device' has no value 'tv'"),
        ({"effects": [{"when": {}, "size_multipliers": [1]}]}, "size_multipliers: needs one"),
        ({"effects": [{"when": {}, "ad_multipliers": {"z": 1}}]}, "there is no ad 'z'"),
        ({"groups": {"z": "acme"}}, "groups: there is no ad 'z'"),
        ({"requests": [{"pinned": ["a", "b"]}]}, "requests.0: pinned has 2 ads of one group"),
        ({"events": [{"round": 9, "remove": ["b"]}]}, r"not eligible.*\(from round 9\)"),
    ],
)
def test_inconsistent_fields_are_rejected_with_their_path(fields, message):
    with pytest.raises(ValueError, match=message):
        build_feature_scenario(**ALL_FIELDS | fields)
