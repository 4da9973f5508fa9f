"""End-to-end tests from HTTP traffic, through SQL and exports, to estimates."""

import time
from collections import Counter

import pytest

from tests.harness.fixtures import parametrize_stores
from tests.harness.waiting import wait_until
from tests.service.offline.commands import run_command, run_failing_command, run_json
from tests.service.offline.slots import (
    CTR_BY_AD,
    INCLUDE_OPEN,
    build_slot_options,
    export_slot,
    send_traffic,
)


@parametrize_stores("redis+postgresql")
def test_evaluate_estimates_the_true_value_while_the_service_runs(
    stores, service_factory, tmp_path
):
    service = service_factory(stores)
    service.put_slot("home", ads=list(CTR_BY_AD), max_size=2, holdout=0.5)
    selections = send_traffic(service, "home", [{}] * 600)
    service.wait_for_archive()
    report = run_json(
        "evaluate", *build_slot_options(service, "home"), INCLUDE_OPEN, "--target", "uniform"
    )
    assert report["log"]["decisions"] == 600
    assert report["log"]["clicks"] == sum(len(selection["clicked"]) for selection in selections)
    # The service's draws are not seeded, so the bounds are five standard errors wide.
    for estimate in report["estimates"].values():
        assert estimate["value"] == pytest.approx(1.5 * 0.3, abs=0.2)
    path = export_slot(service, "home", tmp_path / "home.parquet")
    assert run_json("evaluate", path, "--target", "uniform") == report


def test_diagnose_counts_match_the_slot_stats(service, mixed_selections):
    report = run_json("diagnose", *build_slot_options(service, "/mixed"), INCLUDE_OPEN)
    expected = Counter()
    for cell in service.get_stats("/mixed")["cells"]:
        expected.update(
            {(cell["size"], metric): cell[metric] for metric in ("impressions", "clicks")}
        )
    assert {
        (row["size"], metric): row[metric]
        for row in report["sizes"]
        for metric in ("impressions", "clicks")
    } == expected
    assert report["log"]["left_out"]["voided"] == 1
    assert report["log"]["decisions"] == len(mixed_selections) - 1


@pytest.mark.parametrize("by", ["cell", "page"])
def test_uniform_target_respects_request_eligibility(by, service):
    """On a uniform log, every importance weight is 1 only if eligibility is exact."""
    slot, ads = f"uniform by {by}", list(CTR_BY_AD)
    requests = [{}, {"max_size": 1}, {"exclude": ["007"]}, {"candidates": ["007", "'-q"]}] * 10
    for active_ads, max_size in ((ads[:3], 2), (ads, 3), (ads[1:], 2)):
        service.put_slot(slot, ads=active_ads, max_size=max_size, policy="uniform")
        send_traffic(service, slot, [*requests, {"candidates": []}])
    slot_options = *build_slot_options(service, slot), INCLUDE_OPEN
    report = run_json("evaluate", *slot_options, "--target", "uniform", "--by", by)
    assert report["coverage"]["value"] == pytest.approx(1)
    assert report["effective_sample_size"] == pytest.approx(120)
    assert report["estimates"]["ips"]["value"] == pytest.approx(report["log"]["clicks"] / 123)


def test_layouts_are_evaluated_and_stale_layouts_are_excluded(service, tmp_path):
    layouts = [{"ads": ["007"], "class": "=wide"}, {"ads": ["=1+1", "007"], "class": "pair"}]
    service.put_slot("layouts", ads=list(CTR_BY_AD), max_size=2, policy="uniform")
    send_traffic(service, "layouts", [{}] * 7)
    service.put_slot("layouts", ads=list(CTR_BY_AD), max_size=2, policy="uniform", layouts=layouts)
    selections = send_traffic(service, "layouts", [{}] * 100)
    pairs = [selection for selection in selections if len(selection["ads"]) == 2]
    path = export_slot(service, "layouts", tmp_path / "layouts.csv")
    report = run_json("evaluate", path, "--target", "page:=1+1,007")
    mean_clicks = sum(len(selection["clicked"]) for selection in pairs) / len(pairs)
    assert report["estimates"]["snips"]["value"] == pytest.approx(mean_clicks)
    assert report["log"]["left_out"]["other_layouts"] == 7
    assert "none of the slot's layouts" in run_failing_command(
        "evaluate", path, "--target", "page:007,=1+1"
    )
    assert run_json("replay", path, "--policy", "sortucb-sd", "--runs", 1)["policies"]
    pages = run_json("diagnose", path, "--scenario", tmp_path / "fit.json")["best_pages"]
    assert [page["layout"] for page in pages] == ["=wide", "pair"]
    assert "Best page of each layout" in run_command("diagnose", path).stdout


def test_open_decisions_are_excluded_and_counted(service, tmp_path):
    service.put_slot("open", ads=["007"], max_size=1)
    send_traffic(service, "open", [{}] * 3)
    assert "all 3 decisions" in run_failing_command(
        "diagnose", *build_slot_options(service, "open")
    )
    service.put_slot("open", ads=["007"], max_size=1, feedback_window_s=0.01)
    for _ in range(5):
        service.select("open")
    expiry_time = time.time() + 0.02
    wait_until(lambda: time.time() > expiry_time)
    result = run_command("export", tmp_path / "export.csv", *build_slot_options(service, "open"))
    assert "Excluded 3" in result.stdout
    report = run_json("diagnose", tmp_path / "export.csv")
    assert (report["log"]["decisions"], report["log"]["left_out"]["open"]) == (5, 3)
    assert report == run_json("diagnose", *build_slot_options(service, "open"))
