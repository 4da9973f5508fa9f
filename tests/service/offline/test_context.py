import numpy as np
import pandas as pd
import pytest

import sortucb
from tests.service.offline.commands import run_command, run_failing_command, run_json
from tests.service.offline.samples import build_device_log


@pytest.fixture(scope="module")
def device_log_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("context") / "log.csv"
    build_device_log().to_csv(path, index=False)
    return path


def test_diagnose_finds_the_relevant_feature_and_its_best_pages(device_log_path):
    device, color = run_json("diagnose", device_log_path, "--context", "device", "color")[
        "features"
    ]
    assert "ads" in device["effects"]
    best_pages = {item["value"]: item["best_page"] for item in device["values"]}
    assert (best_pages["phone"]["ads"], best_pages["desktop"]["ads"]) == (["a"], ["b"])
    assert best_pages["phone"]["value"] == pytest.approx(0.3, abs=0.03)
    assert color["effects"] == []
    assert {item["value"]: item["best_page"] for item in color["values"]} == dict.fromkeys(
        ["red", "blue", None]
    )
    assert "size 1: a" in run_command("diagnose", "--context", "device", device_log_path).stdout


def test_unknown_context_column_is_rejected(device_log_path):
    assert "no 'os' column" in run_failing_command("diagnose", device_log_path, "--context", "os")


def test_trained_target_uses_context(device_log_path):
    values = [
        sortucb.evaluate(device_log_path, "sortucb-plus", context=context).estimates.dr.value
        for context in (None, "device")
    ]
    assert values == pytest.approx([0.2, 0.3], abs=0.025)


def test_replayed_policy_learns_with_context(device_log_path):
    options = "--policy", "sortucb-plus", "thompson", "--runs", 1, "--horizon", 3_000
    policies = run_json("replay", device_log_path, "--context", "device", *options)["policies"]
    assert policies["sortucb-plus"]["value"] > 0.25 > policies["thompson"]["value"]


def test_diagnose_corrects_for_targeting():
    """Only frequent clickers are eligible for c, which has the highest logged CTR."""
    rng, row_count = np.random.default_rng(0), 60_000
    is_targeted = rng.random(row_count) < 0.3
    ad_index = rng.integers(2 + is_targeted)
    ctr = np.array([0.1, 0.05, 0.06])[ad_index] * (1 + 3 * is_targeted)
    log = pd.DataFrame(
        {
            "ad": np.array(list("abc"))[ad_index],
            "click": rng.random(row_count) < ctr,
            "eligible": np.where(is_targeted, '["a","b","c"]', '["a","b"]'),
        }
    )
    assert sortucb.diagnose(log).best_pages[0].ads == ["c"]
    [page] = sortucb.diagnose(log, columns={"candidates": "eligible"}).best_pages
    assert (page.ads, page.impressions) == (["a"], [(ad_index == 0).sum()])
    assert page.low < 0.19 < page.high


def test_diagnose_names_no_page_with_too_little_evidence():
    rng, size = np.random.default_rng(0), np.tile([1, 2, 2], 2_000)
    log = pd.DataFrame({"ad": rng.integers(3_000, size=6_000), "click": rng.random(6_000) < 0.1})
    diagnosis = sortucb.diagnose(log.assign(size=size, position=np.tile([1, 1, 2], 2_000)))
    assert (diagnosis.best_size, diagnosis.best_pages) == (None, [])
    assert "too little evidence" in diagnosis.conclusion
    assert diagnosis.sizes[1].clicks_per_page == log.click[size == 2].sum() / 2_000
