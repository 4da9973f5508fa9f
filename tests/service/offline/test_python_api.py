import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sortucb
from tests.service.offline.commands import run_command, run_json
from tests.service.offline.samples import HEADER, ROWS, format_csv

COLUMNS = dict(zip(HEADER, map(list, zip(*ROWS[1:], strict=True)), strict=True))
FRAME_TYPES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("build_frame", FRAME_TYPES)
def test_data_frame_gives_the_command_line_result(build_frame, log_path):
    frame = build_frame(COLUMNS)
    assert sortucb.diagnose(frame).to_dict() == run_json("diagnose", log_path)
    for target in (["007", "7"], build_frame({"ad": ["007", "7"], "position": [1, 2]})):
        assert sortucb.evaluate(frame, target).estimates.ips.value == pytest.approx(0.8)


@pytest.mark.parametrize("build_frame", FRAME_TYPES)
def test_data_frame_may_have_list_columns(build_frame):
    frame = build_frame({"shown": [[10, 11], [12], []], "click": [[11], [], []]})
    log = sortucb.diagnose(frame, columns={"ad": "shown"}).log
    assert (log.decisions, log.impressions, log.clicks) == (3, 3, 1)


def test_notebook_display_is_the_escaped_html_report():
    result = sortucb.diagnose(pa.table({"ad": ['"><script>', "b"], "click": [1, 0]}))
    assert "CTR by ad" in result._repr_html_()
    assert "&amp;lt;script" in result._repr_html_()
    assert "<script" not in result._repr_html_()


def test_errors_are_typed(log_path):
    with pytest.raises(sortucb.EstimationError, match="no propensities"):
        sortucb.evaluate(log_path, columns={"propensity": ""})
    with pytest.raises(sortucb.UserError, match="does not exist"):
        sortucb.diagnose("missing.csv")
    with pytest.raises(TypeError, match="'colums'"):
        sortucb.diagnose(log_path, colums={})


def test_simulate_gives_the_command_line_result():
    result = sortucb.simulate("ads-20x4", "uniform", runs=2, horizon=100)
    options = "--policy", "uniform", "--runs", 2, "--horizon", 100, "--cores", 1
    expected_regret = run_json("simulate", "ads-20x4", *options)["policies"]["uniform"]["regret"]
    assert result.policies["uniform"].regret.mean == pytest.approx(expected_regret["mean"])
    assert "Simulation of ads-20x4" in result._repr_html_()


def test_replay_names_a_best_policy_only_if_its_interval_is_separate(file_factory):
    rows = [(ad, int(ad == "a"), 0.25) for ad in "abcd" * 400]
    path = file_factory(format_csv([("ad", "click", "propensity"), *rows]))
    policies = ["uniform", "thompson"]
    assert sortucb.replay(path, policies, runs=1, horizon=200).best_policy == "thompson"
    assert sortucb.replay(path, policies, runs=1, horizon=5).best_policy is None
    output = run_command("replay", path, "--policy", *policies, "--runs", 1, "--horizon", 5).stdout
    assert "no policy is shown to be best" in " ".join(output.split())
