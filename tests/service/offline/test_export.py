import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from service.offline.ingest import history, staging
from service.storage.sql import export_queries
from tests.service.offline.commands import run_command, run_failing_command, run_json
from tests.service.offline.slots import (
    INCLUDE_OPEN,
    build_slot_options,
    export_slot,
)


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["export.csv", "export.tsv.gz", "export.jsonl", "export.parquet"])
def test_export_gives_the_same_reports_as_the_database(name, service, mixed_selections, tmp_path):
    path = export_slot(service, "/mixed", tmp_path / name)
    slot_options = *build_slot_options(service, "/mixed"), INCLUDE_OPEN
    for command in (
        ["evaluate", "--target", "page:=1+1,007", "--revenue"],
        ["evaluate", "--target", "uniform", "--by", "page"],
        ["diagnose"],
    ):
        assert run_json(*command, path) == run_json(*command, *slot_options)
    # Replay may reject a log this short; both sources must then give the same error.
    replay_command = "replay", "--policy", "uniform", "--runs", 1, "--horizon", 20, "--json"
    assert (
        run_command(*replay_command, path).stdout
        == run_command(*replay_command, *slot_options).stdout
    )


def test_export_contains_the_served_pages_in_order(
    service, mixed_selections, tmp_path, monkeypatch
):
    monkeypatch.setattr(export_queries, "FETCH_BATCH_SIZE", 50)
    monkeypatch.setattr(staging, "DECISIONS_PER_FILE", 100)
    rows = read_csv_rows(export_slot(service, "/mixed", tmp_path / "export.csv"))
    escaped_ids = {"=1+1": "'=1+1", "'-q": "''-q"}
    assert [(row["decision_id"], row["ad"], float(row["page_propensity"])) for row in rows] == [
        (selection["decision_id"], escaped_ids.get(ad, ad), selection["propensity"])
        for selection in mixed_selections
        for ad in selection["ads"] or [""]
    ]
    assert list(dict.fromkeys(row["value"] for row in rows if row["ad"] == "007")) == ["2.0", "3.0"]


def test_export_header_and_slot_history_have_format_2(service, tmp_path):
    ads, layouts = [{"id": "007", "value": 2.0}], [{"ads": ["007"], "class": "wide"}]
    service.put_slot("format", ads=ads, max_size=1, horizon=500, layouts=layouts)
    service.select("format")
    [row] = read_csv_rows(export_slot(service, "format", tmp_path / "export.csv"))
    assert ",".join(row) == (
        "decision_id,served_at_utc,policy,phase,holdout,voided,layout,size,position,ad,value,"
        "click,propensity,page_propensity,shown_size,shown_position,click_delay_ms,revision,"
        "min_size,max_size,candidates,exclude,slot_history,context,bids,predicted_ctrs,pinned,"
        "experiment_group,treatment_share,request_id"
    )
    revision = row["revision"]
    assert row["slot_history"] == (
        '{"format":2,"slot":"format","open_decisions":0,"ads":["007"],"classes":["wide"],'
        f'"terms":[{{"revision":{revision},"min_size":1,"max_size":1,"cost_per_ad":0.0,'
        f'"horizon":500,"layouts":[[[0],1]]}}],"changes":[[{revision},0,2.0,true,null]]}}'
    )


@pytest.mark.parametrize(
    ("field", "value", "expected_message"),
    [
        ("ad", "unknown", "'unknown', which is not in the history"),
        ("candidates", '["unknown"]', "'unknown', which is not in the history"),
        ("exclude", '["unknown"]', "'unknown', which is not in the history"),
        ("exclude", "007", "not a JSON list of ids"),
    ],
)
def test_export_row_with_an_invalid_id_is_rejected(
    field, value, expected_message, service, mixed_selections, tmp_path, file_factory
):
    lines = export_slot(service, "/mixed", tmp_path / "export.jsonl").read_text().splitlines()
    row = next(row for row in map(json.loads, lines[1:]) if row["ad"])
    path = file_factory("\n".join([*lines, json.dumps(row | {field: value})]), "edited.jsonl")
    assert expected_message in run_failing_command("diagnose", path)


def test_export_without_slot_history_is_rejected(service, mixed_selections, tmp_path):
    path = export_slot(service, "/mixed", tmp_path / "export.csv")
    header, _, *other_lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, *other_lines]))
    assert "Keep that row" in run_failing_command("diagnose", path)


def test_failed_export_preserves_the_existing_file(
    service, mixed_selections, tmp_path, monkeypatch
):
    path = tmp_path / "export.csv"
    path.write_text("original")
    assert "no slot 'unknown'" in run_failing_command(
        "export", path, *build_slot_options(service, "unknown")
    )
    failing_query = (
        f"(FROM {history._IMPRESSIONS_QUERY} WHERE size < 2 OR error('the disk is full'))"
    )
    monkeypatch.setattr(history, "_IMPRESSIONS_QUERY", failing_query)
    assert "disk is full" in run_failing_command(
        "export", path, *build_slot_options(service, "/mixed"), INCLUDE_OPEN
    )
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "original")]


def test_missing_database_is_not_created(tmp_path):
    options = "--slot", "home", "--data-dir", tmp_path / "data"
    assert "no database" in run_failing_command("export", tmp_path / "export.csv", *options)
    assert "no database" in run_failing_command("diagnose", *options)
    assert not list(tmp_path.iterdir())


def test_id_with_a_spreadsheet_delimiter_is_quoted(service, tmp_path):
    service.put_slot("split", ads=["x;=1+1;"], max_size=1)
    service.select("split")
    assert ',"x;=1+1;",' in export_slot(service, "split", tmp_path / "export.csv").read_text()


@pytest.mark.parametrize("suffixes", [("", "-wal"), ("", "-wal", "-shm")])
def test_export_reads_a_read_only_directory(suffixes, service, mixed_selections, tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()
    for suffix in suffixes:
        path = shutil.copy(service.stores.data_dir / f"sortucb.db{suffix}", directory)
        Path(path).chmod(0o444)
    directory.chmod(0o555)
    # Root ignores file permissions unless it drops this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [sys.executable, "-c", "from service.cli import main; main()", "export"]
    options = ["--slot", "/mixed", "--data-dir", directory, INCLUDE_OPEN]
    subprocess.run([*prefix, *command, tmp_path / "export.csv", *options], check=True)
    rows = read_csv_rows(tmp_path / "export.csv")
    assert len({row["decision_id"] for row in rows}) == len(mixed_selections)
    assert len(list(directory.iterdir())) == len(suffixes)
