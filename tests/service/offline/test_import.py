from collections import Counter
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from service.storage.sql.database import Database
from service.storage.sql.imports import load_import_bodies, sum_encoded_counts
from service.storage.sql.slots import find_slot_id
from tests.harness.waiting import wait_until
from tests.service.offline.commands import run_command, run_failing_command, run_json
from tests.service.offline.samples import build_device_log
from tests.service.offline.slots import build_slot_options, export_slot


def define_slot(service, name, **settings):
    service.put_slot(name, **{"ads": list("abc"), "max_size": 1, "holdout": 0} | settings)
    return build_slot_options(service, name)


def write_log(frame, path):
    frame.to_csv(path, index=False)
    return path


def load_imported_counts(service, slot):
    with (
        closing(Database(service.stores.sql_url)) as database,
        database.open_connection() as connection,
    ):
        return sum_encoded_counts(load_import_bodies(connection, find_slot_id(connection, slot))[0])


def test_running_service_learns_the_context_of_an_import_until_it_is_removed(service, tmp_path):
    options = define_slot(service, "warm", context_features=["device"])
    service.select("warm", context={"device": "phone"})
    path = write_log(build_device_log(), tmp_path / "log.csv")
    result = run_json("import", path, *options)
    assert (result["impressions"], result["observational"]) == (30_000, False)

    def serves_best_ads():
        return all(
            service.select("warm", context={"device": device})["ads"] == [ad]
            for device, ad in [("phone", "a"), ("desktop", "b")] * 10
        )

    wait_until(serves_best_ads)
    assert service.get_stats("warm")["clicks"] == 0
    assert [item["id"] for item in run_json("import", "--list", *options)["imports"]] == [
        result["id"]
    ]
    run_json("import", "--remove", result["id"], *options)
    assert run_json("import", "--list", *options) == {"imports": []}
    wait_until(lambda: not serves_best_ads())


def test_same_data_counts_once_in_any_format(service, tmp_path):
    options, frame = define_slot(service, "once"), build_device_log(3_000)
    first = run_json("import", write_log(frame, tmp_path / "log.csv"), *options)
    frame[::-1].to_parquet(tmp_path / "reversed.parquet")
    totals = frame.groupby("ad").click.agg(impressions="size", clicks="sum").reset_index()
    for path in (tmp_path / "reversed.parquet", write_log(totals, tmp_path / "totals.csv")):
        result = run_json("import", path, *options)
        assert (result["id"], result["already_imported"]) == (first["id"], True)
    assert load_imported_counts(service, "once").impressions.sum() == 3_000
    run_json("import", write_log(frame[1:], tmp_path / "log.csv"), *options)
    assert load_imported_counts(service, "once").impressions.sum() == 5_999


@pytest.mark.parametrize(
    ("propensity", "expected_reason"),
    [(None, "no propensities"), (0.1, "inconsistent"), (1, "overlap"), (0, "a probability")],
)
def test_log_without_valid_propensities_is_observational(
    propensity, expected_reason, service, tmp_path
):
    slot = f"observational-{propensity}"
    frame = build_device_log(3_000).assign(propensity=propensity).dropna(axis=1)
    result = run_json("import", write_log(frame, tmp_path / "log.csv"), *define_slot(service, slot))
    assert result["observational"]
    assert expected_reason in result["notes"][-1]
    assert load_imported_counts(service, slot).cells.observational.all()


def test_propensities_correct_for_an_unlogged_audience(service, tmp_path):
    rng = np.random.default_rng(0)
    is_frequent_clicker = rng.random(40_000) < 0.5
    probability = np.where(is_frequent_clicker, 0.9, 0.1)
    shows_a = rng.random(40_000) < probability
    frame = pd.DataFrame(
        {
            "ad": np.where(shows_a, "a", "b"),
            "click": rng.random(40_000) < np.where(is_frequent_clicker, 0.3, 0.1),
            "propensity": np.where(shows_a, probability, 1 - probability),
        }
    )
    run_json("import", write_log(frame, tmp_path / "log.csv"), *define_slot(service, "weighted"))
    counts = load_imported_counts(service, "weighted")
    assert not counts.cells.observational.any()
    assert counts.clicks / counts.impressions == pytest.approx([0.2, 0.2], abs=0.015)


def test_unknown_ads_and_oversized_pages_are_skipped(service, tmp_path):
    options = define_slot(service, "partial", ads=["c", "a"])
    rows = [("a", 1, 1, 100, 9), ("b", 1, 1, 50, 1), ("c", 1, 1, 30, 2), ("a", 20, 20, 7, 0)]
    frame = pd.DataFrame(rows, columns=["ad", "size", "position", "impressions", "clicks"])
    notes = run_json("import", write_log(frame, tmp_path / "log.csv"), *options)["notes"]
    assert "Skipped 50 impressions of 1 ads that the slot does not have, such as ['b']." in notes
    assert any(note.startswith("Skipped 7 impressions on pages") for note in notes)
    counts = load_imported_counts(service, "partial")
    assert (counts.impressions.tolist(), counts.clicks.tolist()) == ([30, 100], [2, 9])


def test_export_is_imported_with_observational_control_pages(service, tmp_path):
    define_slot(service, "source", holdout=1, treatment_share=0.5)
    groups = Counter(
        service.select("source", baseline=["a"])["experiment_group"] for _ in range(100)
    )
    path = export_slot(service, "source", tmp_path / "export.csv")
    assert "as randomised" in run_command("import", path, *define_slot(service, "copy")).stdout
    counts = load_imported_counts(service, "copy")
    assert counts.impressions.sum() == 100
    assert counts.impressions[counts.cells.observational].sum() == groups["control"]


def test_rejected_import_stores_nothing(service, tmp_path):
    options, frame = define_slot(service, "rejected"), build_device_log(300)
    path = write_log(frame, tmp_path / "log.csv")
    for arguments, expected_message in [
        ([write_log(frame.assign(ad="z"), tmp_path / "ads.csv")], "nothing can be imported"),
        ([write_log(frame.assign(click=1), tmp_path / "clicked.csv")], "only clicked pages"),
        ([path, write_log(frame.assign(click="?"), tmp_path / "invalid.csv")], "'click'"),
        ([path, "--context", "device"], "no context feature 'device'"),
        ([path, "--slot", "unknown"], "no slot 'unknown'"),
        ([path, "--list"], "exactly one of"),
        (["--remove", "0"], "no import '0'"),
    ]:
        assert expected_message in run_failing_command("import", *options, *arguments)
    assert run_json("import", "--list", *options) == {"imports": []}
