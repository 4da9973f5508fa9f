"""Revenue, the experiment, the filters of `/stats`, and an ad's `explanation`."""

from contextlib import closing
from datetime import date, timedelta

import pytest

from tests.harness.fixtures import parametrize_stores
from tests.harness.service import ServiceProcess
from tests.harness.waiting import wait_until

BEST_ADS = {"mobile": "a", "desktop": "b"}


def serve_pages(service, requests, is_clicked):
    """Return the (request, ad, whether it was clicked) of each one-ad page."""
    outcomes = []
    for start in range(0, len(requests), 50):
        batch = requests[start : start + 50]
        response = service.http.post("/select/batch", json={"items": batch}).raise_for_status()
        items = []
        for request, selection in zip(batch, response.json()["results"], strict=True):
            [ad] = selection["ads"]
            outcomes.append((request, ad, is_clicked(request, ad)))
            items.append(
                {"decision_id": selection["decision_id"], "clicked": [ad] * outcomes[-1][2]}
            )
        service.http.post("/feedback/batch", json={"items": items}).raise_for_status()
    return outcomes


@pytest.fixture(scope="module")
def outcomes(service):
    """Each device clicks only its own ad. Ad "d" is never a candidate."""
    ads = ["a", {"id": "b", "value": 2}, "c", "d", {"id": "e", "paused": True}]
    service.put_slot("news", ads=ads, max_size=1, holdout=0.5, context_features=["device", "tier"])
    requests = [
        {
            "slot": "news",
            "context": {"device": ("mobile", "desktop")[index % 2], "tier": "xy"[index // 2 % 2]},
            "candidates": ["a", "b", "c"] if index % 5 else ["a", "b"],
        }
        for index in range(600)
    ]
    return serve_pages(
        service, requests, lambda request, ad: ad == BEST_ADS[request["context"]["device"]]
    )


def get_json(service, path, parameters=None):
    return service.http.get(f"/slots/{path}", params=parameters).raise_for_status().json()


@pytest.mark.parametrize("context", [{"device": "mobile"}, {"device": "desktop", "tier": "x"}])
def test_context_filter_selects_counts_and_the_best_page(service, outcomes, context):
    stats = get_json(service, "news/stats", {f"context.{key}": context[key] for key in context})
    clicks = [
        click for request, _, click in outcomes if context.items() <= request["context"].items()
    ]
    best_ad = BEST_ADS[context["device"]]
    assert (stats["decisions"], stats["clicks"]) == (len(clicks), sum(clicks))
    assert stats["revenue"] == sum(clicks) * {"a": 1, "b": 2}[best_ad]
    assert sum(cell["impressions"] for cell in stats["cells"]) == len(clicks)
    assert stats["best_page"] == [best_ad] == [stats["ranking"][0]["ad"]]
    assert ("clicks" in stats["estimated_fields"]) == (len(context) > 1)


def test_days_sum_to_the_totals_and_a_range_includes_both_ends(service, outcomes):
    stats = get_json(service, "news/stats", {"by": "day"})
    assert sum(day["decisions"] for day in stats["days"]) == stats["decisions"] == len(outcomes)
    first_day, last_day = (stats["days"][index]["day"] for index in (0, -1))
    in_range = get_json(service, "news/stats", {"from": first_day, "to": last_day})
    for field in ("decisions", "clicks", "revenue", "cells", "lift"):
        assert in_range[field] == stats[field]
    next_day = str(date.fromisoformat(last_day) + timedelta(days=1))
    later = get_json(service, "news/stats", {"from": next_day})
    assert (later["decisions"], later["cells"], later["lift"]) == (0, [], None)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("since=2027-01-01", "since"),
        ("from=yesterday", "from"),
        ("from=2027-01-02&to=2027-01-01", "is after"),
        ("by=hour", "by"),
        ("context.country=DE", "context_features"),
        ("context.device=a&context.tier=b&by=day", "at most one"),
    ],
)
def test_invalid_query_is_refused_with_its_cause(service, outcomes, query, cause):
    response = service.http.get(f"/slots/news/stats?{query}")
    assert response.status_code == 422
    assert cause in response.text


def test_report_names_the_feature_that_matters_and_its_best_pages(service, outcomes):
    def get_complete_report():
        report = service.http.get("/dashboard/slot?name=news").json()["history"]["report"]
        is_current = report and report["revenue"] == service.get_stats("news")["revenue"]
        return is_current and report

    report = wait_until(get_complete_report)
    device, tier = report["features"]
    assert ("ads" in device["effects"], tier["effects"]) == (True, [])
    assert {row["value"]: row["best_page"][0] for row in device["values"]} == BEST_ADS
    values = {"mobile": 1, "desktop": 2}
    regret = sum(
        values[request["context"]["device"]] for request, _, click in outcomes if not click
    )
    assert report["estimated_regret"] == pytest.approx(regret, rel=0.25)


def test_explanation_gives_the_reason_and_the_entry_bid(service, outcomes):
    ads = {ad: get_json(service, f"news/ads/{ad}/explanation") for ad in "abcde"}
    reasons = [ads[ad]["reason"] for ad in "abcde"]
    assert reasons == ["outranked", "on_best_page", "outranked", "never_eligible", "paused"]
    assert (ads["c"]["eligible_share"], ads["b"]["rank"], ads["e"]["rank"]) == (0.8, 1, None)
    assert ads["a"]["impressions"] == sum(ad == "a" for _, ad, _ in outcomes)
    ctr_ratio = ads["b"]["ctr"]["value"] / ads["a"]["ctr"]["value"]
    assert ads["a"]["entry_bid"] == pytest.approx(2 * ctr_ratio, rel=0.01)
    on_mobile = get_json(service, "news/ads/a/explanation", {"context.device": "mobile"})
    assert (on_mobile["reason"], on_mobile["rank"]) == ("on_best_page", 1)
    assert service.http.get("/slots/news/ads/absent/explanation").status_code == 404


@parametrize_stores("sqlite", "redis+postgresql")
def test_shadow_mode_then_an_experiment_at_the_values_of_the_time(service_factory, stores):
    service = service_factory(stores)
    definition = {"ads": ["a", "b"], "max_size": 1, "holdout": 0.1}
    service.put_slot("home", treatment_share=0, **definition)
    request = {"slot": "home", "baseline": ["b"], "candidates": ["a"]}
    serve_pages(service, [request] * 50, lambda *_: False)
    wait_until(lambda: service.get_stats("home")["experiment"]["control"]["decisions"] == 50)
    stats = service.get_stats("home")
    assert (stats["experiment"]["differing_share"], stats["experiment"]["verdict"]) == (
        1,
        "too_early",
    )
    assert (stats["estimated_regret"], stats["best_page_value"]) == (0, None)

    service.put_slot("home", treatment_share=0.5, **definition)
    requests = [request | {"unit_id": str(index)} for index in range(500)]
    outcomes = serve_pages(
        service, requests, lambda row, ad: ad == "b" or row["unit_id"][-1] == "0"
    )
    service.put_slot("home", **definition | {"ads": [{"id": ad, "value": 10} for ad in "ab"]})
    click_count = sum(click for *_, click in outcomes)
    wait_until(lambda: service.get_stats("home")["revenue"] == click_count)
    stats = service.get_stats("home")
    clicks = [click for _, ad, click in outcomes if ad == "a"]
    expected = {"decisions": len(clicks), "clicks": sum(clicks), "revenue": sum(clicks)}
    assert stats["experiment"]["treatment"] == expected
    assert stats["revenue"] == stats["clicks"]
    assert stats["experiment"]["lift"]["low"] < -0.9 < stats["experiment"]["lift"]["high"] < 0
    wait_until(lambda: service.get_metrics().get(("sortucb_experiment_verdict", "home")) == -1)


@parametrize_stores("sqlite")
def test_failing_report_does_not_block_later_slots(stores):
    with closing(ServiceProcess(stores)) as service:
        service.put_slot("first", ads=["a"], max_size=1)
        service.get_stats("first")
        stores.execute_sql(
            "UPDATE documents SET summary = :summary WHERE kind = 'report'",
            summary='{"version": 99}',
        )
        service.put_slot("second", ads=["a"], max_size=1)
        wait_until(lambda: ("sortucb_estimated_regret", "second") in service.get_metrics())
    assert "the report of slot 'first' failed" in service.final_log
