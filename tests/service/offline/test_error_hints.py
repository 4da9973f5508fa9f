import pytest

from tests.service.offline.commands import run_failing_command, run_json
from tests.service.offline.samples import ROWS, drop_columns, format_csv, map_column


@pytest.mark.parametrize(
    ("by", "column", "other_granularity"),
    [("cell", "propensity", "page"), ("page", "page_propensity", "cell")],
)
def test_missing_propensity_error_suggests_options(by, column, other_granularity, file_factory):
    path = file_factory(format_csv(drop_columns(column)))
    command = "evaluate", path, "--target", "uniform", "--by"
    message = run_failing_command(*command, by)
    assert f"--column {column}=NAME" in message
    assert f"--by {other_granularity}" in message
    assert run_json(*command, other_granularity)["estimates"]


def test_table_target_by_page_error_suggests_by_cell(log_path, file_factory):
    target_path = file_factory("ad,probability\n007,0.75\n7,0.25\n", "target.csv")
    message = run_failing_command("evaluate", log_path, "--target", target_path, "--by", "page")
    assert message.endswith(". Use --by cell\n")


def test_small_log_replay_by_page_error_suggests_by_cell(log_path):
    assert run_failing_command("replay", log_path, "--by", "page").endswith(". Use --by cell\n")


def test_adaptive_log_replay_error_suggests_evaluate(file_factory):
    propensities = (0.1 + index / 1_000 for index in range(len(ROWS)))
    path = file_factory(format_csv(map_column("propensity", lambda _: next(propensities))))
    assert "Use `sortucb evaluate`" in run_failing_command("replay", path)
