"""Select and feedback over HTTP: the policies learn, and all counts match the client's."""

import csv
from collections import Counter, defaultdict
from random import Random

import pytest

from policy_core.policies import POLICIES
from policy_core.simulation import World
from service.scenario_files import load_scenario
from tests.harness.fixtures import parametrize_stores
from tests.harness.servers import PROJECT_ROOT
from tests.harness.traffic import AdServerClient

KDD_SAMPLE_PATH = PROJECT_ROOT.parent / "shared/data/kdd2012-sample.csv"
# The gap from a to b is much smaller than from b to c, so sorting continues after c is eliminated.
CTRS_BY_SIZE = {"a": [0.95, 0.95], "b": [0.7, 0.65], "c": [0.1, 0.05]}


def get_click_rates(ads):
    return [CTRS_BY_SIZE[ad][len(ads) - 1] for ad in ads]


@parametrize_stores("redis+postgresql")
def test_sortucb_runs_each_phase_converges_and_keeps_its_state_on_restart(service_factory, stores):
    service = service_factory(stores, workers=2)
    settings = {"max_size": 2, "policy": "sortucb", "horizon": 4000, "holdout": 0}
    service.put_slot("home", ads=["c", "b", "a"], **settings)
    assert service.get_stats("home")["phase"] == "elimination"
    client = AdServerClient([service], "home", get_click_rates)
    client.send_requests(4000, connection_count=6)
    phases = list(dict.fromkeys(selection["phase"] for selection in client.selections))
    assert phases == ["elimination", "sorting", "ucb"]
    final_pages = Counter(frozenset(selection["ads"]) for selection in client.selections[-1000:])
    assert final_pages[frozenset("ab")] > 850
    client.assert_counts_match()

    assert service.stop() == 0
    service.start()
    client.assert_counts_match()
    assert service.get_stats("home")["phase"] == service.select("home")["phase"] == "ucb"
    assert service.get_metrics()["sortucb_phase", "home", "ucb"] == 1


@parametrize_stores("cluster+postgresql")
def test_two_replicas_on_a_cluster_share_exact_counts(service_factory, stores):
    replicas = [service_factory(stores), service_factory(stores)]
    for slot in ("header", "sidebar", "footer"):
        replicas[0].put_slot(slot, ads=list(CTRS_BY_SIZE), max_size=2)
        client = AdServerClient(replicas, slot, get_click_rates)
        client.send_requests(600)
        client.assert_counts_match()
        assert set(replicas[1].get_stats(slot)["best_page"]) == {"a", "b"}


@pytest.mark.parametrize("policy", POLICIES)
def test_each_policy_serves_pages_with_exact_counts(service, policy):
    scenario = load_scenario("layouts-8x3" if policy == "sortucb-sd" else "paper-6x4")
    world, settings = World(scenario), scenario.model_dump(include={"max_size", "layouts"})
    service.put_slot(policy, ads=world.ad_names, policy=policy, **settings)
    client = AdServerClient([service], policy, world.click_rates)
    client.send_requests(150)
    client.assert_counts_match()
    assert {selection["policy"] for selection in client.selections} == {policy}


def measure_lift_over_uniform(service, slot_prefix, outcomes):
    """`outcomes` maps (ad, size, position) to a list of 0/1 clicks to resample."""
    rng, ads = Random(1), sorted({ad for ad, _, _ in outcomes})

    def sample_clicks(page):
        cells = [(ad, len(page), position) for position, ad in enumerate(page, 1)]
        return [rng.choice(outcomes.get(cell, [0])) for cell in cells]

    click_counts = {}
    for policy in ("sortucb-plus", "uniform"):
        slot = f"{slot_prefix} {policy}"
        service.put_slot(slot, ads=ads, max_size=3, policy=policy)
        client = AdServerClient([service], slot, sample_clicks)
        client.send_requests(5000, connection_count=8)
        click_counts[policy] = client.clicks.total()
    print(click_counts)
    return click_counts["sortucb-plus"] / click_counts["uniform"]


@pytest.mark.skipif(not KDD_SAMPLE_PATH.exists(), reason="the KDD Cup 2012 sample is not present")
def test_default_policy_outperforms_uniform_on_kdd_search_ads(service):
    rows = list(csv.DictReader(KDD_SAMPLE_PATH.read_text().splitlines()))
    top_advertisers = dict(Counter(row["advertiser_id"] for row in rows).most_common(20))
    outcomes = defaultdict(list)
    for row in rows:
        if row["advertiser_id"] in top_advertisers:
            cell = row["advertiser_id"], int(row["depth"]), int(row["position"])
            outcomes[cell].append(int(row["click"]))
    assert measure_lift_over_uniform(service, "kdd", outcomes) >= 1.8


def test_default_policy_outperforms_uniform_on_synthetic_ads(service):
    outcomes = {
        (str(ad_index), size, position): [1] + [0] * (ad_index + 1) * position
        for ad_index in range(20)
        for size in (1, 2, 3)
        for position in range(1, size + 1)
    }
    assert measure_lift_over_uniform(service, "synthetic", outcomes) >= 1.8
