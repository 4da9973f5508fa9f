import csv
import json
import re
import shlex
from pathlib import Path

import pytest

from tests.service.offline.commands import run_command

MANUAL = (Path(__file__).parents[3] / "docs/simulator.md").read_text(encoding="utf-8")
SHORT_RUN_OPTIONS = "--horizon 2000 --batch 100 --runs 2 --cores 1"


@pytest.fixture(autouse=True)
def empty_working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def run_command_line(command_line, expect_success=True):
    """Return the command's stdout or, if `expect_success` is false, its stderr."""
    exit_code, stdout, stderr = run_command(*shlex.split(command_line))
    assert (exit_code == 0) == expect_success, stderr
    return stdout if expect_success else stderr


def run_short_simulation(arguments, overrides=""):
    command_line = f"simulate {arguments} {SHORT_RUN_OPTIONS} --json {overrides}"
    return json.loads(run_command_line(command_line))


def find_manual_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_json_contains_regret_per_run_and_bounds():
    report = run_short_simulation("paper-5x3 --policy sortucb uniform")
    assert list(report["policies"]) == ["sortucb", "uniform"]
    regret = report["policies"]["uniform"]["regret"]
    assert regret["low"] < regret["mean"] == sum(regret["runs"]) / 2 < regret["high"]
    assert 0 < report["bounds"]["lower"] < report["bounds"]["upper"]


def test_result_depends_on_seed_but_not_on_process_count():
    arguments = "ads-20x4 --policy thompson --policy combucb1"
    baseline = run_short_simulation(arguments)["policies"]
    assert run_short_simulation(arguments, "--cores 2")["policies"] == baseline
    assert run_short_simulation(arguments, "--seed 1")["policies"] != baseline


@pytest.mark.parametrize("option", ["--holdout 0.5", "--click-delay 500", "--half-life 100"])
def test_condition_option_changes_regret(option):
    def compute_mean_regret(overrides):
        report = run_short_simulation("paper-5x3 --policy thompson", overrides)
        return report["policies"]["thompson"]["regret"]["mean"]

    assert compute_mean_regret(option) != compute_mean_regret("")


def test_report_names_the_context_of_its_pages_and_the_fields_that_were_not_sent():
    options = "--horizon 300 --batch 100 --runs 1 --cores 1 --holdout auto"
    table = run_command_line(f"simulate context-device {options}")
    assert "most frequent context: device=device0" in table
    assert re.findall("Not sent to (.*): context", table) == ["thompson", "sortucb"]
    report = json.loads(run_command_line(f"simulate context-device {options} --no-context --json"))
    assert report["conditions"]["holdout"] == "auto"
    assert report["policies"]["sortucb-plus"]["withheld"] == ["context"]


def test_default_policies_are_those_that_support_the_scenario():
    report = run_short_simulation("layouts-8x3")
    assert list(report["policies"]) == ["sortucb-plus", "thompson", "sortucb-sd"]


def test_scenario_argument_may_follow_the_policy_names():
    report = run_short_simulation("--policy uniform thompson paper-5x3")
    assert (report["scenario"], list(report["policies"])) == ("paper-5x3", ["uniform", "thompson"])


def test_user_text_is_not_parsed_as_markup_in_table_or_plot():
    scenario = {"name": r"[/b] $\oops$", "max_size": 1, "ads": {"[red]:smile:": [0.9], "b": [0.1]}}
    Path("markup.json").write_text(json.dumps(scenario))
    table = run_command_line(
        f"simulate markup.json --policy thompson {SHORT_RUN_OPTIONS} --plot markup.png"
    )
    assert r"[/b] $\oops$" in table
    assert table.count("[red]:smile:") == 2
    assert Path("markup.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("simulate ads-20x4 --policy best", "there is no policy 'best'"),
        ("simulate ads-20x4 --policy sortucb-sd", "needs layouts"),
        ("simulate ads-20x4 --policy sortucb --half-life 10", "does not support a half-life"),
        ("simulate ads-20x4 --holdout nan", "--holdout"),
        ("simulate ads-20x4 --holdout often", "--holdout"),
        ("simulate ads-20x4 --runs 0", "--runs"),
        ("simulate ads-20x4 --plot curves.doc", ".png"),
        ("simulate ads-20x4 --plot missing/curves.png", "directory missing does not exist"),
        ("simulate .", "cannot read"),
        (f"experiments --out {shlex.quote(__file__)}", "cannot write"),
    ],
    ids=lambda text: text[:50],
)
def test_invalid_input_error_names_the_cause(command_line, expected_message):
    assert expected_message in run_command_line(command_line, expect_success=False)


def test_unknown_field_is_reported_before_missing_field():
    Path("typo.json").write_text('{"maxsize": 1, "ads": {"a": [0.1]}}')
    assert "maxsize: unknown field" in run_command_line("simulate typo.json", expect_success=False)


def test_experiments_command_writes_figure_and_csv():
    run_command_line("experiments --out new/directory --horizon 10 --runs 1 --cores 1")
    rows = list(csv.DictReader(Path("new/directory/experiments.csv").read_text().splitlines()))
    assert len({(row["regime"], row["experiment"], row["policy"]) for row in rows}) == 2 * 4 * 4
    assert Path("new/directory/experiments.png").read_bytes().startswith(b"\x89PNG")


def test_manual_console_example_matches_the_output():
    def extract_line_prefixes(lines):
        # Numbers are removed: they depend on numpy's random streams, which may change by release.
        return [re.sub(r"[\d,.\s]+", "", line)[:8] for line in lines]

    command_line, *expected_lines = find_manual_examples("console")[0].splitlines()
    output = run_command_line(command_line.removeprefix("$ sortucb ") + " --cores 1")
    assert extract_line_prefixes(output.splitlines()) == extract_line_prefixes(expected_lines)


def test_manual_scenario_examples_run():
    scenarios = find_manual_examples("json")
    assert len(scenarios) == 3
    for scenario in scenarios:
        Path("example.json").write_text(scenario)
        report = run_short_simulation("example.json --policy thompson")
        assert report["policies"]["thompson"]["regret"]["mean"] > 0


def test_manual_python_example_prints_the_values_in_its_comments(capsys):
    [code] = find_manual_examples("python")
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)
