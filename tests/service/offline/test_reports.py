import json
import re
from html.parser import HTMLParser

import pytest

from policy_core.numeric.intervals import Interval
from service.offline.reports.report import format_interval
from tests.service.offline.commands import run_command, run_failing_command, run_json
from tests.service.offline.samples import ROWS, drop_columns, format_csv, map_column

MARKUP_AD_ID = "<script>$\\x$ [bold]\x1b[2J"
COMMANDS = [["evaluate", "--target", "uniform"], ["diagnose"], ["replay", "--policy", "thompson"]]


class TagCollector(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_html_report_has_charts_and_no_external_references(command, log_path, tmp_path):
    assert run_command(*command, log_path, "--report", tmp_path / "report.html").exit_code == 0
    html = (tmp_path / "report.html").read_text()
    assert {"svg", "table"} <= set(TagCollector(html).tags)
    assert not re.search(r"""(src|href)=["'](?!#)|@import|url\((?!#)""", html)


def test_ad_id_is_escaped_in_html_and_terminal_output(file_factory, tmp_path):
    log_path = file_factory(
        format_csv(map_column("ad", lambda ad: MARKUP_AD_ID if ad == "007" else ad))
    )
    stdout = run_command("diagnose", log_path, "--report", tmp_path / "report.html").stdout
    assert "<script>$\\x$ [bold]\\x1b[2J" in stdout
    html = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in html
    assert "script" not in TagCollector(html).tags


def test_json_error_output_contains_only_the_error(file_factory):
    path = file_factory(format_csv(drop_columns("propensity")))
    result = run_command("evaluate", path, "--target", "uniform", "--json")
    assert result.exit_code == 1
    assert list(json.loads(result.stdout)) == ["error"]
    assert "no propensities" in result.stderr


def test_log_without_propensities_is_marked_observational(file_factory, log_path):
    assert "only observational" not in run_command("diagnose", log_path).stdout
    observational_path = file_factory(format_csv(drop_columns("propensity", "page_propensity")))
    assert "only observational" in " ".join(
        run_command("diagnose", observational_path).stdout.split()
    )


def test_too_few_clicks_give_counts_but_no_best_size(file_factory):
    report = run_json("diagnose", file_factory(format_csv(ROWS[:8])))
    assert report["sizes"][0]["impressions"] == 7
    assert report["best_size"] is None


def test_fitted_scenario_can_be_simulated(log_path, tmp_path):
    assert run_command("diagnose", log_path, "--scenario", tmp_path / "fit.json").exit_code == 0
    options = "--policy", "uniform", "--runs", 1, "--horizon", 100, "--cores", 1
    report = run_json("simulate", tmp_path / "fit.json", *options)
    assert report["policies"]["uniform"]["regret"]["mean"] > 0


def test_output_cannot_overwrite_the_log(log_path):
    original_content = log_path.read_bytes()
    assert "is an input file" in run_failing_command("diagnose", log_path, "--scenario", log_path)
    assert "must end in .html" in run_failing_command("diagnose", log_path, "--report", log_path)
    assert log_path.read_bytes() == original_content


def test_replay_accepts_several_policies_and_reports_log_exhaustion(log_path, tmp_path):
    options = "--runs", 2, "--plot", tmp_path / "curves.png"
    report = run_json("replay", "--policy", "uniform", "thompson", log_path, *options)
    assert list(report["policies"]) == ["uniform", "thompson"]
    assert all(policy["ran_out"] for policy in report["policies"].values())
    assert "uniform exhausted the log" in " ".join(report["notes"])
    assert report["logged"]["value"] == pytest.approx(81 / 240)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_unknown_policy_error_contains_the_name(log_path):
    assert "no policy 'tompson'" in run_failing_command(
        "replay", log_path, "--policy", "uniform", "tompson"
    )


def test_format_interval_uses_one_precision():
    assert format_interval(Interval(0.0123456, 0.0099, 0.1)) == ["0.01235", "0.00990 to 0.10000"]
    assert format_interval(Interval(0.0, 0.0, 0.02), "%") == ["0.00%", "0.00% to 2.00%"]


@pytest.mark.parametrize("match_count", [1, 2, 3, 5])
def test_snips_interval_matches_clopper_pearson_when_all_matches_are_clicked(
    match_count, file_factory
):
    rows = [("ad", "click", "propensity"), *[("a", 1, 0.01), *[("b", 0, 0.99)] * 99] * match_count]
    report = run_json("evaluate", file_factory(format_csv(rows)), "--target", "page:a")
    snips = report["estimates"]["snips"]
    clopper_pearson = 0.025 ** (1 / match_count)
    assert snips["value"] == 1
    assert snips["low"] == pytest.approx(clopper_pearson, abs=0.05)
