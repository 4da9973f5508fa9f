"""Tests on the Open Bandit Dataset (ZOZO, Inc.) and KDD Cup 2012 (Tencent Inc.), if available."""

from pathlib import Path

import pytest

from tests.service.offline.commands import run_failing_command, run_json

DATA_DIRECTORY = Path(__file__).resolve().parents[4] / "shared" / "data"

pytestmark = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="no real logs at ../shared/data"
)


@pytest.mark.parametrize(
    ("log_name", "target", "ips", "snips"),
    [
        ("obd-men-random.csv.gz", DATA_DIRECTORY / "obd-men-target.csv", 0.004533560, 0.004604232),
        ("obd-men-bts.csv.gz", "uniform", 0.003008626, 0.003189423),
    ],
)
def test_open_bandit_estimates_match_the_reference(log_name, target, ips, snips):
    estimates = run_json("evaluate", DATA_DIRECTORY / log_name, "--target", target)["estimates"]
    assert estimates["ips"]["value"] == pytest.approx(ips, abs=1e-9)
    assert estimates["snips"]["value"] == pytest.approx(snips, abs=1e-9)


def test_replay_rejects_a_thompson_sampling_log():
    assert "adaptive" in run_failing_command("replay", DATA_DIRECTORY / "obd-men-bts.csv.gz")


def test_kdd_counts_match_the_reference_and_are_marked_observational():
    report = run_json("diagnose", DATA_DIRECTORY / "kdd2012-sample.csv")
    counts = [(size["size"], size["impressions"], size["clicks"]) for size in report["sizes"]]
    assert counts == [(1, 9133, 1483), (2, 16670, 2900), (3, 8043, 900)]
    assert report["observational"]
    assert (report["best_size"], report["best_pages"]) == (None, [])


def test_46_clicks_support_no_context_effect():
    features = [f"user_feature_{index}" for index in range(4)]
    report = run_json("diagnose", DATA_DIRECTORY / "obd-men-random.csv.gz", "--context", *features)
    assert [feature["effects"] for feature in report["features"]] == [[]] * 4
    assert report["best_pages"] == []
