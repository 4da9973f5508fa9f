import gzip
import json

import duckdb
import pytest

from service.offline.ingest import aggregation
from tests.service.offline.commands import run_command, run_failing_command, run_json
from tests.service.offline.samples import (
    HEADER,
    ROWS,
    drop_columns,
    format_csv,
    map_column,
    replace_value,
)

CSV_TEXT = format_csv(ROWS)
JSON_LINES = "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS[1:])
ALIAS_HEADER = ["Decision ID", "AD_ID", "Depth", " Position", "Clicked", "Propensity Score", "x"]
FILE_VARIANTS = {
    "semicolons.csv": format_csv(map_column("propensity", lambda _: "0,125"), ";"),
    "excel.csv": "\ufeff" + format_csv(ROWS, line_ending="\r\n"),
    "tabs.tsv": format_csv(ROWS, "\t"),
    "title.csv": "Impressions, March\n\n" + CSV_TEXT,
    "padded-title.csv": "Impressions,,,,,,\n,,,,,,\n" + CSV_TEXT,
    "empty-rows.csv": format_csv([*ROWS[:9], [], [""] * 7, *ROWS[9:], [""] * 7]),
    "other-case.CSV": format_csv([ALIAS_HEADER, *ROWS[1:]]),
    "true-false.csv": format_csv(map_column("click", lambda click: "TRUE" if click else "false")),
    "floats.csv": format_csv(map_column("position", float, map_column("click", float))),
    "from-zero.csv": format_csv(map_column("position", lambda position: position - 1)),
    "spaces.csv": format_csv(map_column("ad", lambda ad: f" {ad} ")),
    "reversed.csv": format_csv([HEADER, *ROWS[:0:-1]]),
    "log[1]*'.csv": CSV_TEXT,
    "log.csv.gz": gzip.compress(CSV_TEXT.encode()),
    "log.jsonl": JSON_LINES,
    "log.jsonl.gz": gzip.compress(JSON_LINES.encode()),
}


def evaluate_fixed_page(path, *options):
    return run_json("evaluate", path, "--target", "page:007,7", *options)


def test_valid_log_gives_the_closed_form_value(log_path):
    report = evaluate_fixed_page(log_path)
    assert report["estimates"]["ips"]["value"] == pytest.approx(0.5 + 0.3)
    assert report["log"] | {"left_out": None} == {
        **{"decisions": 240, "impressions": 360, "clicks": 81},
        **{"ads": 4, "left_out": None},
    }


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_format_variant_gives_the_same_report(name, file_factory, log_path):
    assert evaluate_fixed_page(file_factory(FILE_VARIANTS[name], name)) == evaluate_fixed_page(
        log_path
    )


def test_typed_parquet_gives_the_same_report(log_path, tmp_path):
    typed = "{'ad': 'VARCHAR', 'click': 'BOOLEAN'}"
    duckdb.sql(f"COPY (FROM read_csv('{log_path}', types = {typed})) TO '{tmp_path}/log.parquet'")
    assert evaluate_fixed_page(tmp_path / "log.parquet") == evaluate_fixed_page(log_path)


def test_by_page_joins_rows_into_pages(log_path):
    report = evaluate_fixed_page(log_path, "--by", "page")
    assert report["estimates"]["ips"]["value"] == pytest.approx(0.8)
    assert report["effective_sample_size"] == pytest.approx(10)


def test_incomplete_page_error_contains_the_decision_id(file_factory):
    path = file_factory(format_csv(ROWS[:-1]))
    message = run_failing_command("evaluate", path, "--target", "uniform", "--by", "page")
    assert "decision 'd239' is not one complete page" in message


def test_column_option_maps_a_field_to_a_column(file_factory, log_path):
    path = file_factory(CSV_TEXT.replace(",ad,", ",creative_id,", 1))
    assert "no ad column" in run_failing_command("diagnose", path)
    assert evaluate_fixed_page(path, "--column", "ad=Creative_ID") == evaluate_fixed_page(log_path)


def test_empty_column_option_disables_a_field(file_factory):
    path = file_factory(format_csv(map_column("size", lambda _: "300x250")))
    assert "pass --column size=" in run_failing_command("diagnose", path)
    report = run_json("diagnose", path, "--column", "size=")
    assert [size["impressions"] for size in report["sizes"]] == [120, 240]
    assert "a page's size is its number of rows" in report["notes"][0]


def test_size_defaults_to_the_position_count(file_factory):
    size_two_rows = [HEADER, *(row for row in ROWS if row[2] == 2)]
    report = run_json(
        "diagnose",
        file_factory(format_csv(drop_columns("size", "decision_id", rows=size_two_rows))),
    )
    assert [(size["size"], size["impressions"]) for size in report["sizes"]] == [(2, 240)]
    assert "the size is its number of positions, 2" in report["notes"][0]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("click", value) for value in ("0.6", "2", "", "maybe")),
        *(("propensity", value) for value in ("0", "1.5", "-0.1", "nan", "inf", "", "12%")),
        *(("position", value) for value in ("0", "1.5", "3", "")),
        *(("size", value) for value in ("0", "101", "")),
        ("ad", ""),
        ("decision_id", ""),
    ],
)
def test_invalid_value_error_contains_the_row_and_column(field, value, file_factory):
    message = run_failing_command(
        "evaluate", file_factory(format_csv(replace_value(40, field, value))), "--target", "uniform"
    )
    assert f"row 40 below the header, column '{field}'" in message


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("short.csv", format_csv([*ROWS[:5], ROWS[5][:3], *ROWS[6:]]), "line 6: got 3 values"),
        ("long.csv", format_csv([*ROWS, [*ROWS[5], "more"]]), "line 362: got 8 values"),
        ("quote.csv", 'ad,click\na,1\n"b,0\nc,0\n', "quote"),
        ("total.csv", format_csv([*ROWS, ["Total", "", "", "", 81, "", ""]]), "row 361"),
        ("stray.csv", "ad,click,note\na,1,\n,,lost\n", "row 2 below the header, column 'ad'"),
        ("twice.csv", "ad,click,click\na,1,0\n", "the click column is ambiguous"),
        ("either.csv", "ad_id,item_id,click\na,b,0\n", "the ad column is ambiguous"),
        ("summed.csv", "ad,impressions,click\na,3,4\n", "at most the row's impressions"),
        ("latin.csv", CSV_TEXT.encode("latin-1"), "UTF-8"),
        ("wide.csv", CSV_TEXT.encode("utf-16-be"), "--encoding"),
        ("cut.csv.gz", gzip.compress(CSV_TEXT.encode())[:-200], "truncated"),
        ("cut.jsonl", JSON_LINES[:-20], "Malformed JSON"),
        ("empty.csv", "", "is empty"),
        ("header.csv", "ad,click\n", "has no rows"),
        ("book.xlsx", "PK", "as a workbook"),
    ],
)
def test_unreadable_file_error_states_the_reason(name, content, expected_message, file_factory):
    assert expected_message in run_failing_command("diagnose", file_factory(content, name))


def test_skipped_empty_rows_are_reported_on_stderr(file_factory):
    assert (
        "skipped 2 empty rows"
        in run_command("diagnose", file_factory(FILE_VARIANTS["empty-rows.csv"])).stderr
    )


def test_log_above_the_group_limit_is_rejected(log_path, monkeypatch):
    monkeypatch.setattr(aggregation, "MAX_GROUPS", 10)
    assert "limit of 10 row groups" in run_failing_command("diagnose", log_path)


@pytest.mark.parametrize("duplicate_rows", [ROWS[-1:], ROWS[1:]], ids=["one row", "every row"])
def test_duplicate_rows_are_rejected_when_size_is_inferred(duplicate_rows, file_factory):
    message = run_failing_command(
        "diagnose", file_factory(format_csv(drop_columns("size", rows=[*ROWS, *duplicate_rows])))
    )
    assert f"decision '{duplicate_rows[0][0]}' has several rows at position" in message


def test_log_without_size_or_position_gets_a_column_hint(file_factory):
    [note] = run_json("diagnose", file_factory("ad,rank,click\na,1,1\nb,2,0\n"))["notes"]
    assert "each row is treated as a page of one ad" in note
    assert "position=NAME" in note
