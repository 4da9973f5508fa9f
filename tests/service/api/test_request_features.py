"""Context, bids, page rules, baselines and batches, over HTTP."""

from collections import Counter

import pytest

from tests.harness.fixtures import parametrize_stores

ADS = [{"id": name, "group": group} for name, group in zip("abcdef", "xxyyzz", strict=True)]


def select_batch(service, items, **fields):
    response = service.http.post("/select/batch", json={"items": items, **fields})
    return response.raise_for_status().json()["results"]


def select_many(service, batch_count, **request):
    return [page for _ in range(batch_count) for page in select_batch(service, [request] * 100)]


def get_decision(service, selection):
    return service.http.get(f"/decisions/{selection['decision_id']}").raise_for_status().json()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"context": {"os": "linux"}}, "feature 'os' is not in the slot's context_features"),
        ({"pinned": ["nobody"]}, "ad 'nobody' is not in the slot"),
        ({"pinned": ["paused"]}, "ad 'paused' is paused"),
        ({"pinned": ["a"], "exclude": ["a"]}, "ad 'a' is excluded"),
        ({"pinned": ["a"], "candidates": ["b"]}, "not among the candidates"),
        ({"pinned": ["a", "a"]}, "listed twice"),
        ({"pinned": ["a", "b"]}, "max_per_group"),
        ({"pinned": ["a", "c"], "max_size": 1}, "max_size"),
        ({"candidates": [{"id": "a", "value": 1}, {"id": "a", "value": 2}]}, "listed twice"),
        ({"baseline": ["nobody"]}, "has no ad 'nobody'"),
        ({"baseline": ["a", "a"]}, "lists an ad twice"),
    ],
)
def test_invalid_request_gets_422_with_the_cause(service, fields, message):
    ads = [*ADS, {"id": "paused", "paused": True}]
    service.put_slot("invalid", ads=ads, max_size=3, max_per_group=1, context_features=["device"])
    response = service.http.post("/select", json={"slot": "invalid", **fields})
    assert response.status_code == 422
    assert message in response.json()["error"]["message"]
    assert service.get_stats("invalid")["decisions"] == 0


def test_paper_policy_rejects_bids_and_says_why(service):
    service.put_slot("paper", ads=["a", "b"], max_size=2, policy="sortucb")
    body = {"slot": "paper", "candidates": [{"id": "a", "value": 2}]}
    response = service.http.post("/select", json=body)
    assert response.status_code == 422
    assert "policy sortucb does not support" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("candidates", "expected_ad"),
    [
        ([{"id": "a", "value": 0}, "b"], "b"),
        (["a", {"id": "b", "value": 1e9}, "c"], "b"),
        (["expensive", {"id": "b", "value": 1}], "expensive"),
        ([{"id": "expensive", "value": 1e-6}, "b"], "b"),
    ],
)
def test_bid_replaces_the_value_for_one_request(service, candidates, expected_ad):
    ads = ["a", "b", "c", {"id": "expensive", "value": 1e6}]
    service.put_slot("bids", ads=ads, max_size=1, holdout=0)
    selection = service.select("bids", candidates=candidates)
    assert (selection["ads"], selection["propensity"]) == ([expected_ad], 1)


def test_first_request_follows_the_prediction(service):
    service.put_slot("predicted", ads=ADS, max_size=1, holdout=0)
    candidates = [{"id": ad["id"], "predicted_ctr": 0.02} for ad in ADS]
    candidates[3]["predicted_ctr"] = 0.03
    assert service.select("predicted", candidates=candidates)["ads"] == ["d"]


def test_page_frequencies_match_the_propensities_under_all_features(service):
    settings = {"max_per_group": 1, "context_features": ["device"], "holdout": 0.4}
    service.put_slot("all", ads=ADS, max_size=3, **settings)
    candidates = [
        {"id": ad, "value": 1 + index, "predicted_ctr": 0.1} for index, ad in enumerate("abcde")
    ]
    request = {"candidates": candidates, "pinned": ["a"], "context": {"device": "phone"}}
    pages = select_many(service, 30, slot="all", **request)
    # The plan changes meanwhile, but each page's inverse propensities sum to the request count.
    sums, squares = Counter(), Counter()
    for page in pages:
        sums["".join(page["ads"])] += 1 / page["propensity"]
        squares["".join(page["ads"])] += 1 / page["propensity"] ** 2
    assert sums.keys() == {"a", "ac", "ad", "ae", "ace", "ade", "aec", "aed"}
    for ads, total in sums.items():
        assert total == pytest.approx(len(pages), abs=5 * squares[ads] ** 0.5)


def test_shadow_mode_returns_the_baseline_as_given_and_takes_its_click(service):
    ads = [*ADS, {"id": "paused", "paused": True}]
    service.put_slot("shadow", ads=ads, max_size=1, max_per_group=1, treatment_share=0)
    baseline = ["b", "paused", "a"]
    selection = service.select("shadow", baseline=baseline, candidates=["c"])
    assert (
        selection | {"ads": baseline, "experiment_group": "control", "propensity": 1} == selection
    )
    assert service.send_feedback(selection, clicked=["paused"]).json() == {"status": "recorded"}
    assert service.get_stats("shadow")["clicks"] == 1
    assert service.select("shadow", baseline=[])["ads"] == []
    assert service.select("shadow")["experiment_group"] is None


@parametrize_stores("sqlite", "redis+postgresql")
def test_unit_keeps_its_group_through_a_restart_and_a_ramp(service_factory, stores):
    service = service_factory(stores)
    items = [
        {"slot": "home", "baseline": ["a"], "unit_id": f"secret-user-{index}", "request_id": "r-1"}
        for index in range(100)
    ]

    def list_treated_units(share):
        service.put_slot("home", ads=ADS, max_size=2, treatment_share=share)
        results = select_batch(service, items)
        assert get_decision(service, results[0])["request_id"] == "r-1"
        return {
            index for index, page in enumerate(results) if page["experiment_group"] == "treatment"
        }

    treated_units = list_treated_units(0.3)
    service.stop()
    service.start()
    assert set() < treated_units == list_treated_units(0.3) < list_treated_units(0.8)
    service.wait_for_archive()
    assert "secret-user" not in repr(stores.execute_sql("SELECT * FROM decisions"))


def test_batch_has_one_result_per_item_in_order(service):
    service.put_slot("first", ads=["a"], max_size=1)
    service.put_slot("second", ads=["b"], max_size=1)
    items = [{"slot": "first"}, {"slot": "absent"}, {"slot": "second", "candidates": ["b", "z"]}]
    first, absent, second = select_batch(service, items)
    assert (first["ads"], second["ads"], second["unknown_candidates"]) == (["a"], ["b"], ["z"])
    assert absent["error"]["code"] == "unknown_slot"
    assert service.send_feedback(second, clicked=["b"]).json() == {"status": "recorded"}


def test_distinct_ads_never_repeats_an_ad_and_stores_the_exclusions(service):
    for slot in ("top", "side"):
        service.put_slot(slot, ads=list("abcdef"), max_size=2, min_size=2, holdout=1)
    items = [
        {"slot": "top"},
        {
            "slot": "side",
            "candidates": [{"id": ad, "value": 2} for ad in "abcdef"],
            "pinned": ["a"],
        },
        {"slot": "top", "baseline": ["f"]},
    ]
    for _ in range(20):
        results = select_batch(service, items, distinct_ads=True)
        top, side, control = (result["ads"] for result in results)
        assert len({*top, *side, *control}) == 5
        assert (side[0], control) == ("a", ["f"])
        assert [result["propensity"] for result in results] == pytest.approx([1 / 12, 1 / 2, 1])
    assert get_decision(service, results[0])["exclude"] == ["a", "f"]
    pinned_twice = select_batch(service, [{"slot": "top", "pinned": ["a"]}] * 2, distinct_ads=True)
    assert pinned_twice[0]["ads"][0] == "a"
    assert "on an earlier page" in pinned_twice[1]["error"]["message"]


def test_distinct_ads_rejects_an_item_whose_rules_the_exclusions_break(service):
    service.put_slot("grouped", ads=ADS[:3], max_size=2, min_size=2, max_per_group=1)
    service.put_slot("single", ads=["c"], max_size=1, min_size=1)
    _, grouped = select_batch(service, [{"slot": "single"}, {"slot": "grouped"}], distinct_ads=True)
    assert "distinct_ads" in grouped["error"]["message"]
    assert "max_per_group" in grouped["error"]["message"]


def test_control_page_stores_the_bid_of_an_ineligible_ad(service):
    service.put_slot("control", ads=ADS, max_size=2, treatment_share=0)
    candidates = [{"id": "a", "value": 5}, "b"]
    selection = service.select("control", baseline=["a", "c"], candidates=candidates, exclude=["a"])
    assert get_decision(service, selection)["values"] == [5, 1]
