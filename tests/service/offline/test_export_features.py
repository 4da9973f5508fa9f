"""Exports of requests with context, bids, predictions, page rules and an experiment."""

import json
from datetime import UTC, datetime
from itertools import permutations
from random import Random
from statistics import fmean

import pandas as pd
import pytest

from tests.service.offline.commands import run_failing_command, run_json
from tests.service.offline.slots import INCLUDE_OPEN, build_slot_options, export_slot

CTRS = {
    "phone": {"a": 0.6, "b": 0.5, "c": 0.2, "d": 0.1},
    "desktop": {"a": 0.2, "b": 0.3, "c": 0.6, "d": 0.4},
}
COST_PER_AD = 0.1


def generate_request(index, rng):
    device, ads = rng.choice(list(CTRS)), rng.sample(list("abcd"), rng.choice([3, 4]))
    candidates = [
        {"id": ad, "value": rng.choice([1.0, 3.0]), "predicted_ctr": CTRS[device][ad]} for ad in ads
    ]
    request = {"slot": "paid", "context": {"device": device}, "candidates": candidates}
    request |= {"request_id": f"={index}", "baseline": ["a", "b", "c"]}
    return request | ({"pinned": ads[:1]} if rng.random() < 0.3 else {})


def compute_reward(request, page):
    bids = {candidate["id"]: candidate["value"] for candidate in request["candidates"]}
    return sum(CTRS[request["context"]["device"]][ad] * bids[ad] - COST_PER_AD for ad in page)


def list_feasible_pages(request, size):
    """List the pages in lexicographic order. The ads a and b share a group."""
    ads, pinned = sorted(item["id"] for item in request["candidates"]), request.get("pinned", [])
    pages = [list(page) for page in permutations(ads, size) if set(page) != {"a", "b"}]
    return [page for page in pages if page[: len(pinned)] == pinned]


@pytest.fixture(scope="module")
def served_requests(service):
    ads = [{"id": "a", "group": "g"}, {"id": "b", "group": "g"}, "c", "d"]
    settings = {"max_per_group": 1, "context_features": ["device"], "cost_per_ad": COST_PER_AD}
    service.put_slot("paid", ads=ads, max_size=2, holdout=0.5, treatment_share=0.8, **settings)
    rng, pairs = Random(0), []
    for start in range(0, 6_000, 100):
        requests = [generate_request(index, rng) for index in range(start, start + 100)]
        response = service.http.post("/select/batch", json={"items": requests})
        batch, items = list(zip(requests, response.json()["results"], strict=True)), []
        for request, selection in batch:
            ctrs = CTRS[request["context"]["device"]]
            clicked = [ad for ad in selection["ads"] if rng.random() < ctrs[ad]]
            items.append({"decision_id": selection["decision_id"], "clicked": clicked})
        service.http.post("/feedback/batch", json={"items": items}).raise_for_status()
        pairs += batch
    return pairs


@pytest.fixture(scope="module")
def export_path(service, served_requests, tmp_path_factory):
    return export_slot(service, "paid", tmp_path_factory.mktemp("paid") / "export.csv")


def test_export_contains_each_request(served_requests, export_path):
    rows = pd.read_csv(export_path, keep_default_na=False, dtype=str)
    rows = {row.decision_id: row for row in rows[rows.position == "1"].itertuples()}
    for request, selection in served_requests:
        row = rows[selection["decision_id"]]
        columns = map(json.loads, (row.candidates, row.bids, row.predicted_ctrs))
        assert set(zip(*columns, strict=True)) == {
            tuple(item.values()) for item in request["candidates"]
        }
        assert json.loads(row.context) == request["context"]
        assert json.loads(row.pinned or "null") == request.get("pinned")
        assert (row.request_id, row.treatment_share) == (f"'{request['request_id']}", "0.8")
        assert row.experiment_group == selection["experiment_group"]


@pytest.mark.parametrize("by", ["cell", "page"])
@pytest.mark.parametrize("target", ["uniform", "page:a,b,c,d"])
def test_estimates_recover_the_value_of_a_known_policy(target, by, served_requests, export_path):
    def compute_target_reward(request):
        if target != "uniform":
            return compute_reward(request, list_feasible_pages(request, 2)[0])
        return fmean(
            fmean(compute_reward(request, page) for page in list_feasible_pages(request, size))
            for size in (1, 2)
        )

    requests = [
        request for request, item in served_requests if item["experiment_group"] != "control"
    ]
    result = run_json("evaluate", export_path, "--target", target, "--by", by, "--revenue")
    assert result["log"]["left_out"]["control"] == len(served_requests) - len(requests)
    # The service's draws are not seeded, so the tolerance is about five standard errors.
    for estimate, expected in [
        (result["coverage"], 1),
        *(
            (item, fmean(map(compute_target_reward, requests)))
            for item in result["estimates"].values()
        ),
    ]:
        tolerance = 1.25 * (estimate["high"] - estimate["low"])
        assert abs(estimate["value"] - expected) < tolerance
    assert result["effective_sample_size"] > 200


@pytest.mark.parametrize("by", ["cell", "page"])
def test_replay_obeys_page_rules(by, export_path):
    """A page that breaks a rule is not in the log, and by cell it would end the run."""
    options = "--policy", "uniform", "sortucb-plus", "--runs", 1, "--horizon", 60, "--revenue"
    result = run_json("replay", export_path, *options, "--by", by, "--context", "device")
    assert [policy["rounds"] for policy in result["policies"].values()] == [60, 60]


def test_replay_rejects_a_policy_without_page_rules(export_path):
    assert "max_per_group" in run_failing_command("replay", export_path, "--policy", "sortucb")


def test_diagnose_uses_context_and_control_pages(served_requests, export_path):
    result = run_json("diagnose", export_path)
    assert result["log"]["decisions"] == len(served_requests)
    assert any("control pages count as observational" in note for note in result["notes"])
    [device] = result["features"]
    best_ads = {item["value"]: item["best_page"]["ads"] for item in device["values"]}
    assert set(best_ads["desktop"]) == {"c", "d"}
    assert set(best_ads["phone"]) != {"a", "b"}
    assert "the log has ['device']" in run_failing_command(
        "diagnose", export_path, "--context", "os"
    )


def test_revenue_uses_the_prices_in_force(service):
    service.put_slot("prices", ads=["a"], max_size=1, cost_per_ad=0.25)
    for selection in [service.select("prices") for _ in range(20)][::2]:
        service.send_feedback(selection, clicked=["a"]).raise_for_status()
    service.put_slot("prices", ads=[{"id": "a", "value": 10}], max_size=1, cost_per_ad=1)
    for selection in [service.select("prices") for _ in range(20)][::10]:
        service.send_feedback(selection, clicked=["a"]).raise_for_status()
    options = *build_slot_options(service, "prices"), INCLUDE_OPEN, "--revenue"
    result = run_json("evaluate", *options, "--target", "page:a")
    expected = (10 * 1 - 20 * 0.25 + 2 * 10 - 20 * 1) / 40
    assert result["logged"]["value"] == pytest.approx(expected)
    assert result["estimates"]["ips"]["value"] == pytest.approx(expected)


def test_time_range_selects_decisions_and_ad_numbers_may_have_gaps(service):
    service.put_slot("range", ads=["a"], max_size=1)
    service.select("range")
    [(slot_id,)] = service.stores.execute_sql("SELECT id FROM slots WHERE name = 'range'")
    served_at = round(datetime(2020, 5, 2, 12, tzinfo=UTC).timestamp() * 1000)
    for table, assignments in [
        ("decisions", f"served_at = {served_at}, ads = '[7]', ad_values = NULL"),
        ("ads", "ad = 7"),
        ("ad_revisions", "ad = 7"),
    ]:
        service.stores.execute_sql(f"UPDATE {table} SET {assignments} WHERE slot_id = {slot_id}")
    command = "diagnose", *build_slot_options(service, "range"), INCLUDE_OPEN
    for options in (
        ["--from", "2020-05-02", "--to", "2020-05-02"],
        ["--from", "2020-05-02T14:00+02"],
    ):
        assert [item["ad"] for item in run_json(*command, *options)["ads"]] == ["a"]
    for options in (["--from", "2020-05-03"], ["--to", "2020-05-02T12:00"]):
        assert "has no rows" in run_failing_command(*command, *options)
    assert "--to takes a date" in run_failing_command(*command, "--to", "May")
