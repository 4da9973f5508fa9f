"""`/select`, `/feedback` and `/feedback/batch` over HTTP."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.harness.service import build_slot_path
from tests.harness.waiting import wait_until

ADS = list("abcdef")
LAYOUTS = [
    {"ads": ["a", "b"], "class": "side"},
    {"ads": ["c", "a"], "class": "side"},
    {"ads": ["d"], "class": "top"},
]


def select_pages(service, slot, page_count=30, **constraints):
    return [service.select(slot, **constraints)["ads"] for _ in range(page_count)]


@pytest.mark.parametrize("policy", ["sortucb-plus", "sortucb", "combucb1", "uniform"])
def test_request_constraints_apply_to_policy_and_holdout(service, slot, policy):
    service.put_slot(slot, ads=ADS, max_size=4, policy=policy, holdout=0.5)
    constraints = {"candidates": list("abcd"), "exclude": ["b"], "min_size": 2, "max_size": 3}
    for ads in select_pages(service, slot, **constraints):
        assert len(ads) in (2, 3)
        assert len(set(ads) & set("acd")) == len(ads)
    assert all("a" not in ads for ads in select_pages(service, slot, exclude=["a", "unknown"]))


def test_unknown_candidates_are_ignored_and_returned(service, slot):
    service.put_slot(slot, ads=["a", {"id": "b", "paused": True}], max_size=2)
    selection = service.select(slot, candidates=["x", "a", "b", "x", "a"])
    assert (selection["ads"], selection["unknown_candidates"]) == (["a"], ["x"])


@pytest.mark.parametrize(
    "constraints", [{"candidates": []}, {"exclude": ADS}, {"max_size": 0}, {"min_size": 4}], ids=str
)
def test_infeasible_request_records_a_decision_with_an_empty_page(service, slot, constraints):
    service.put_slot(slot, ads=ADS, max_size=3)
    selection = service.select(slot, **constraints)
    assert (selection["ads"], selection["propensity"]) == ([], 1)
    assert service.send_feedback(selection, shown=[]).json() == {"status": "recorded"}
    stats = service.get_stats(slot)
    assert (stats["decisions"], stats["impressions"]) == (1, 0)


@pytest.mark.parametrize("policy", ["sortucb-plus", "sortucb", "thompson"])
def test_slot_without_ads_serves_empty_pages_until_an_ad_is_added(service, slot, policy):
    service.put_slot(slot, ads=[], max_size=2, policy=policy)
    assert service.select(slot)["ads"] == service.get_stats(slot)["best_page"] == []
    service.http.put(f"{build_slot_path(slot)}/ads/a", json={})
    assert service.select(slot)["ads"] == ["a"]


def test_propensities_equal_the_sampling_probabilities(service, slot):
    """Under any plans, each page's inverse propensities sum to the decision count on average."""
    service.put_slot(slot, ads=ADS, max_size=3, holdout=0.5)
    decision_count, mean_weights = 1500, Counter()
    select_page = partial(service.select, candidates=["a", "b", "c"], exclude=["c"])
    with ThreadPoolExecutor(8) as pool:
        selections = list(pool.map(select_page, [slot] * decision_count))
    for selection in selections:
        mean_weights[tuple(selection["ads"])] += 1 / selection["propensity"] / decision_count
    expected = dict.fromkeys([("a",), ("b",), ("a", "b"), ("b", "a")], 1)
    assert mean_weights == pytest.approx(expected, abs=0.33)  # five standard deviations


@pytest.mark.parametrize("policy", ["sortucb-plus", "sortucb-sd", "thompson", "uniform"])
def test_only_listed_layouts_are_served(service, slot, policy):
    service.put_slot(slot, ads=ADS, max_size=2, layouts=LAYOUTS, policy=policy, holdout=0.3)
    for _ in range(30):
        selection = service.select(slot)
        assert {"ads": selection["ads"], "class": selection["layout_class"]} in LAYOUTS
    assert select_pages(service, slot, exclude=["a"]) == [["d"]] * 30
    assert {cell["class"] for cell in service.get_stats(slot)["cells"]} <= {"side", "top"}


def test_selection_maximizes_value_times_ctr_minus_cost(service, slot):
    def sample_modal_page():
        selections = [service.select(slot) for _ in range(50)]
        items = [
            {"decision_id": selection["decision_id"], "clicked": selection["ads"]}
            for index, selection in enumerate(selections)
            if selection["ads"] == ["high-ctr"] or index % 3 == 0
        ]
        service.http.post("/feedback/batch", json={"items": items}).raise_for_status()
        page_counts = Counter(tuple(selection["ads"]) for selection in selections)
        [(page, count)] = page_counts.most_common(1)
        return page if count >= 45 else None

    ads = ["high-ctr", {"id": "high-value", "value": 20}]
    service.put_slot(slot, ads=ads, max_size=1, min_size=0, holdout=0.1)
    wait_until(lambda: sample_modal_page() == ("high-value",))
    service.put_slot(slot, ads=ads, max_size=1, min_size=0, holdout=0, cost_per_ad=50)
    wait_until(lambda: sample_modal_page() == ())


def test_batch_returns_one_result_per_item_in_order(service, slot):
    service.put_slot(slot, ads=["a", "b"], max_size=2, min_size=2)
    decision_id = service.select(slot)["decision_id"]
    items = [
        {"decision_id": decision_id, "clicked": ["a"]},
        {"decision_id": "invalid", "clicked": ["a"]},
        {"decision_id": decision_id, "clicked": ["a", "a"]},
        {"decision_id": decision_id, "clicked": ["b", "unknown"]},
        {"decision_id": decision_id, "shown": ["a"]},
        {"decision_id": decision_id, "shown": ["b"]},
    ]
    results = service.http.post("/feedback/batch", json={"items": items}).json()["results"]
    outcomes = [
        result["error"]["code"] if result["status"] == "error" else result["status"]
        for result in results
    ]
    assert outcomes == [
        "recorded",
        "unknown_decision",
        "duplicate",
        "ad_not_on_page",
        "recorded",
        "shown_conflict",
    ]
    decision = service.http.get(f"/decisions/{decision_id}").json()
    assert (decision["slot"], decision["shown"], decision["clicked"]) == (slot, ["a"], ["a"])


def test_retraction_by_shown_never_decrements_a_counter(service, slot):
    service.put_slot(slot, ads=["a", "b"], max_size=2, min_size=2)
    selection = service.select(slot)
    service.send_feedback(selection, clicked=["a"])
    service.send_feedback(selection, shown=[])
    metrics = service.get_metrics()
    for names in (
        ("decisions", "impressions", "clicks"),
        ("voided_decisions", "retracted_impressions", "retracted_clicks"),
    ):
        assert [metrics[f"sortucb_{name}_total", slot] for name in names] == [1, 2, 1]
    assert service.get_stats(slot)["cells"] == []


def test_feedback_after_the_window_returns_410(service, slot):
    service.put_slot(slot, ads=["a"], max_size=1, feedback_window_s=0.05)
    selection = service.select(slot)
    wait_until(lambda: service.send_feedback(selection, shown=["a"]).status_code == 410)
    assert service.http.get(f"/decisions/{selection['decision_id']}").json()["ads"] == ["a"]
