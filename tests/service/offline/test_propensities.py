import pytest

from tests.service.offline.commands import run_failing_command, run_json
from tests.service.offline.samples import HEADER, ROWS, format_csv

SIZE_TWO_ROWS = [row for row in ROWS[1:] if row[2] == 2]


def format_log(rows, get_propensity):
    return format_csv([HEADER[:6], *((*row[:5], get_propensity(row)) for row in rows)])


@pytest.mark.parametrize(
    "command",
    [("evaluate", "--target", "uniform"), ("evaluate", "--target", "page:007,7"), ("replay",)],
)
@pytest.mark.parametrize(
    ("rows", "get_propensity", "expected_message"),
    [
        (ROWS[1:], lambda row: row[6], "those of whole pages"),
        (SIZE_TWO_ROWS, lambda _: 2 / 4, "k/n, where 1/n is expected"),
        (SIZE_TWO_ROWS, lambda row: 1 / (5 - row[3]), "conditional on the ads above"),
        (ROWS[1:], lambda _: 1 / 4, "pass --fixed-size"),
        (SIZE_TWO_ROWS + SIZE_TWO_ROWS[:2] * 300, lambda _: 1 / 4, "write a constant"),
    ],
    ids=["page", "inclusion", "sequential", "given size", "constant"],
)
def test_false_propensity_error_names_the_mistake(
    command, rows, get_propensity, expected_message, file_factory
):
    path = file_factory(format_log(rows, get_propensity))
    assert expected_message in run_failing_command(*command, path)


def test_fixed_size_truncates_the_target_to_each_request(file_factory):
    path = file_factory(format_log(ROWS[1:], lambda _: 1 / 4))
    report = run_json("evaluate", path, "--target", "page:007,7", "--fixed-size")
    assert report["estimates"]["ips"]["value"] == pytest.approx(0.5 * 0.5 + 0.5 * 0.8)


def test_ranking_shows_the_top_eligible_ads(file_factory):
    rows = [
        (ad, int(ad in "ac"), 0.5, f"[{', '.join(candidates)}]")
        for candidates in ("ab", "bc", "cd")
        for ad in candidates * 50
    ]
    path = file_factory(format_csv([("ad", "click", "propensity", "eligible"), *rows]))
    options = "--target", "page:a,b,c,d", "--column", "candidates=eligible"
    report = run_json("evaluate", path, *options)
    assert report["estimates"]["ips"]["value"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("options", "expected_value"), [((), 0.8), (("--top", 1), 0.5)])
def test_long_page_is_truncated(options, expected_value, log_path):
    report = run_json("evaluate", log_path, "--target", "page:007,7,#sale,unlogged", *options)
    assert report["estimates"]["ips"]["value"] == pytest.approx(expected_value)
