"""Every shape of the sample log gives the same counts, or an error that names the cause."""

import gzip
import json
from compression import zstd
from itertools import groupby

import duckdb
import openpyxl
import pytest

from tests.service.offline.commands import run_failing_command, run_json
from tests.service.offline.samples import ADS, HEADER, ROWS, drop_columns, format_csv, map_column

SIZE_COUNTS = [(1, 120, 27), (2, 240, 54)]
PAGES = [list(rows) for _, rows in groupby(ROWS[1:], lambda row: row[0])]
CSV_TEXT = format_csv(ROWS)


def count_by_size(*arguments):
    report = run_json("diagnose", *arguments)
    assert report["log"]["decisions"] == len(PAGES)
    sizes = report["sizes"]
    return [(size["size"], size["impressions"], size["clicks"]) for size in sizes]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_pages(convert_page):
    return format_json_lines(
        convert_page([row[1] for row in page], [row[4] for row in page]) for page in PAGES
    )


def build_event(ads, clicks):
    remaining, outcomes = list(ADS), []
    for ad, click in zip(ads, clicks, strict=True):
        remaining.remove(ad)
        actions = [ADS.index(action) for action in (ad, *remaining)]
        outcomes.append(
            {"_label_cost": -click, "_a": actions, "_p": [1 / len(actions)] * len(actions)}
        )
    return {"c": {"_multi": [{"_tag": ad} for ad in ADS]}, "_outcomes": outcomes}


def list_clicked(ads, clicks):
    return [ad for ad, click in zip(ads, clicks, strict=True) if click]


SHAPES = {
    "mixed.csv": (CSV_TEXT.replace("\n", "\r\n", 50),),
    "spaces.csv": (CSV_TEXT.replace("\nd9,", "\n   \nd9,") + " \n",),
    "utf16.csv": (format_csv(ROWS, "\t").encode("utf-16"),),
    "latin.csv": (CSV_TEXT.encode("cp1252"), "--encoding", "cp1252"),
    "log.csv.zst": (zstd.compress(CSV_TEXT.encode()),),
    "shard-0": (gzip.compress(format_pages(build_event).encode()),),
    "text.parquet": (CSV_TEXT, "--format", "csv"),
    "headerless.csv": (format_csv(ROWS[1:]), "--header", ",".join(HEADER)),
    "labels.csv": (format_csv(map_column("position", {1: 1, 2: 7}.get)),),
    "gaps.csv": (
        format_csv([("decision_id", "ad", "click", "position")])
        + format_csv((r[0], r[1], r[4], 3 * r[3] + int(r[0][1:]) % 3) for r in ROWS[1:]),
    ),
    "filter.csv": (CSV_TEXT + "d0,organic,1,2,,,\n", "--where", "click!="),
    "range.csv": (CSV_TEXT + "d0,organic,10,2,0,,\n", "--where", "size<3"),
    "flags.jsonl": (format_pages(lambda ads, clicks: {"ad": ads, "click": clicks}),),
    "ids.jsonl": (format_pages(lambda *page: {"ad": page[0], "click": list_clicked(*page)}),),
    "objects.jsonl": (
        format_pages(
            lambda *page: {
                "items": [{"ad_id": a, "clicked": c} for a, c in zip(*page, strict=True)]
            }
        ),
    ),
    "separated.jsonl": (
        format_pages(lambda *page: {"ad": "|".join(page[0]), "click": "|".join(map(str, page[1]))}),
        *("--list-separator", "|"),
    ),
    "tokens.jsonl": (
        format_pages(lambda *page: {"shown": " ".join(map("{}-{}".format, *page, strict=True))}),
        *("--column", "page=shown"),
    ),
    "lists.csv": (
        "ad;click\n;\n"
        + "".join(f"{[row[1] for row in page]};{[row[4] for row in page]}\n" for page in PAGES),
    ),
    "ccb.json": (format_pages(build_event),),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shape_gives_the_sample_counts(name, file_factory):
    content, *options = SHAPES[name]
    assert count_by_size(file_factory(content, name), *options) == SIZE_COUNTS


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("latin.csv", "--encoding"),
        ("headerless.csv", "no header row"),
        ("filter.csv", "--where 'click!='"),
        ("separated.jsonl", "--list-separator"),
        ("tokens.jsonl", "holds a whole page in each row"),
    ],
)
def test_shape_without_its_option_is_rejected(name, expected_message, file_factory):
    content = SHAPES[name][0]
    content = content.replace("organic,1,2", "organic,2,2") if name == "filter.csv" else content
    assert expected_message in run_failing_command("diagnose", file_factory(content, name))


def test_truncated_zstd_file_is_rejected(file_factory):
    path = file_factory(zstd.compress((CSV_TEXT + CSV_TEXT[70:] * 40).encode())[:-9], "a.csv.zst")
    assert "truncated" in run_failing_command("diagnose", path)


@pytest.mark.parametrize("by", ["cell", "page"])
def test_uniform_ccb_log_gives_the_closed_form_value(by, file_factory):
    path = file_factory(SHAPES["ccb.json"][0], "ccb.json")
    report = run_json("evaluate", path, "--target", "page:007,7", "--by", by)
    assert report["estimates"]["ips"]["value"] == pytest.approx(0.5 * 0.5 + 0.5 * 0.8)


def test_shards_are_matched_by_column_name(file_factory, tmp_path):
    first = file_factory(format_csv(ROWS[:100]), "0.csv")
    second = file_factory(format_csv(row[::-1] for row in [HEADER, *ROWS[100:]]), "1.csv")
    file_factory("{}", "_manifest.json")
    assert count_by_size(first, second) == count_by_size(tmp_path) == SIZE_COUNTS


@pytest.mark.parametrize("file_format", ["parquet", "csv", "json"])
def test_partition_key_is_a_column(file_format, log_path, tmp_path):
    duckdb.sql(f"""
        COPY (FROM read_csv('{log_path}', types = {{'ad': 'VARCHAR'}}))
        TO '{tmp_path}/log' (FORMAT {file_format}, PARTITION_BY position)""")
    assert run_json("diagnose", tmp_path / "log") == run_json("diagnose", log_path)


def test_clicks_are_joined_once_per_impression(file_factory):
    log = file_factory(format_csv(drop_columns("click")))
    events = [{"decision_id": row[0], "ad": row[1]} for row in ROWS[1:] if row[4]]
    clicks = "--clicks", file_factory(format_json_lines(events * 2), "clicks.jsonl")
    assert "--clicks FILE" in run_failing_command("diagnose", log)
    assert count_by_size(log, *clicks) == SIZE_COUNTS
    message = run_failing_command("diagnose", log, *clicks, "--join", "decision_id")
    assert "does not identify one impression" in message
    assert "no click of" in run_failing_command(
        "diagnose", log, *clicks, "--join", "size=decision_id"
    )


def count_by_ad(*arguments):
    ads = run_json("diagnose", *arguments)["ads"]
    return {ad["ad"]: (ad["impressions"], ad["clicks"]) for ad in ads}


@pytest.mark.parametrize("separator", ["", ",", ".", " ", "\u202f", "'"])
@pytest.mark.parametrize("total_label", ["Total: Account", "", "Gesamt"])
def test_report_of_totals_gives_its_counts(separator, total_label, file_factory):
    rows = [(11, "9_000", "1_200"), (12, "1_000", "5"), (total_label, "10_000", "1_205")]
    table = format_csv([("Ad ID", "Impr.", "Clicks"), *rows]).replace("_", separator)
    if separator == ",":
        table = format_csv([("Ad ID", "Impr.", "Clicks"), *rows], "\t").replace("_", ",")
    path = file_factory("Filter,value\n" * 30 + table + "\nGenerated in March\n")
    assert count_by_ad(path) == {"11": (9000, 1200), "12": (1000, 5)}


def test_workbook_of_totals_gives_its_counts(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("Data")
    for row in (
        ["Report"],
        [],
        ["Ad", "Impressions", "Clicks"],
        [11, 9000, 12],
        ["Total", 9000, 12],
    ):
        sheet.append(row)
    workbook.save(tmp_path / "report.xlsx")
    assert count_by_ad(tmp_path / "report.xlsx") == {"11": (9000, 12)}


@pytest.mark.parametrize("column", ["Views", "Impresiones", "impression", "Auslieferungen"])
def test_totals_under_an_unknown_name_need_the_column_option(column, file_factory):
    rows = [(f"2026-03-0{day}", ad, 40, day % 2) for day in range(1, 5) for ad in "ab"]
    path = file_factory(format_csv([("Day", "Ad", column, "Clicks"), *rows]))
    assert "table of totals" in run_failing_command("diagnose", path)
    assert count_by_ad(path, "--column", f"impressions={column}") == {"a": (160, 2), "b": (160, 2)}
    assert count_by_ad(path, "--column", "impressions=") == {"a": (4, 2), "b": (4, 2)}


@pytest.mark.parametrize("dropped_columns", [(), ("decision_id",)])
def test_log_of_clicked_pages_has_no_best_size(dropped_columns, file_factory):
    rows = [HEADER, *((*row[:4], int(row[3] == 1), *row[5:]) for row in ROWS[1:])]
    path = file_factory(format_csv(drop_columns(*dropped_columns, rows=rows)))
    report = run_json("diagnose", path)
    assert (report["only_clicked_pages"], report["best_size"], report["best_pages"]) == (
        True,
        None,
        None,
    )
    assert "only clicked pages" in run_failing_command("evaluate", path, "--target", "uniform")


@pytest.mark.parametrize("by", ["cell", "page"])
def test_revenue_uses_the_value_of_each_row(by, file_factory):
    rows = [(*HEADER, "value"), *((*row, 10 * row[2] + row[3]) for row in ROWS[1:])]
    arguments = file_factory(format_csv(rows)), "--target", "page:007,7", "--revenue", "--by", by
    estimates = run_json("evaluate", *arguments)["estimates"]
    assert estimates["ips"]["value"] == pytest.approx(0.5 * 21 + 0.3 * 22)


def test_totals_of_merged_ad_cells_are_rejected(file_factory):
    path = file_factory("Ad,Device,Impressions,Clicks\na,phone,90,1\n,tablet,20,1\nb,phone,70,2\n")
    assert "impressions but no ad" in run_failing_command("diagnose", path)
