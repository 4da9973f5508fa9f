import json

import pytest

from policy_core.simulation import World
from service import scenario_files
from service.domain.errors import UserError
from service.scenario_files import BUILT_IN_SCENARIOS, load_scenario

VALID_SCENARIO = {"max_size": 2, "ads": {"a": [0.5, 0.4], "b": [0.2, 0.1]}}
TOP_LAYOUT = {"ads": ["a"], "class": "top"}


def load_scenario_text(directory, text):
    path = directory / "custom.json"
    path.write_text(text, encoding="utf-8")
    return load_scenario(path)


@pytest.mark.parametrize("name", BUILT_IN_SCENARIOS)
def test_built_in_scenario_name_matches_its_file_name(name):
    assert load_scenario(name).name == name


def test_optimal_reward_includes_position_weights():
    assert World(load_scenario("kdd-search-ads")).get_optimal_reward() == pytest.approx(
        0.355385, abs=1e-6
    )


def test_file_with_bom_and_crlf_loads_with_its_stem_as_name(tmp_path):
    scenario = load_scenario_text(
        tmp_path,
        "\ufeff" + json.dumps(VALID_SCENARIO | {"horizon": 1e4}, indent=1).replace("\n", "\r\n"),
    )
    assert (scenario.name, scenario.horizon, scenario.ads) == (
        "custom",
        10_000,
        VALID_SCENARIO["ads"],
    )


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"max_size": 13}, "max_size: .* 12"),
        ({"min_size": 3}, "min_size: is above"),
        ({"ads": {}}, "ads: "),
        ({"ads": {"a": [0.5, 1.2]}}, r"ads\.a\.1: .* less than or equal to 1"),
        ({"ads": {"a": [0.5, float("nan")]}}, r"ads\.a\.1: .* finite"),
        ({"ads": {"a": [0.5, "0.1"]}}, r"ads\.a\.1: .* number"),
        ({"ads": {"a": [0.5]}}, r"ads\.a: has 1 click rates"),
        ({"ads": {"a": {"top": 0.5}}}, r"ads\.a: .* need layouts"),
        (
            {"ads": {"a": {}}, "layouts": [TOP_LAYOUT]},
            r"ads\.a: needs a click rate for class 'top'",
        ),
        (
            {"ads": {"a": {"tpo": 0.5}}, "layouts": [TOP_LAYOUT]},
            r"ads\.a: no layout has class 'tpo'",
        ),
        ({"horizon": 10**10}, "horizon: "),
        ({"horizon": 10.5}, "horizon: .* integer"),
        ({"ads": {"a\n": [0.5, 0.4]}}, r"ads\.a\\n.*control character"),
        ({"horizn": 10}, "horizn: "),
        ({"position_weights": [[1], [1]]}, "position_weights: "),
        ({"position_weights": [[3], [1, 1]]}, r"ads\.a: .* 1\.5, above 1"),
        ({"values": {"z": 2}}, "values: there is no ad 'z'"),
        ({"layouts": [TOP_LAYOUT, TOP_LAYOUT]}, r"layouts\.1\.ads: repeats"),
        (
            {"layouts": [{"ads": ["a", "a"], "class": "x"}]},
            r"layouts\.0\.ads: contains an ad twice",
        ),
        ({"events": [{"round": 5}, {"round": 4}]}, r"events\.1\.round: "),
        ({"events": [{"round": 5, "remove": ["z"]}]}, r"events\.0\.remove: there is no ad 'z'"),
        ({"requests": [{"exclude": ["z"]}]}, r"requests\.0\.exclude: "),
        ({"swing": {"amplitude": 0.3}}, r"swing\.period: "),
    ],
)
def test_validation_error_names_the_invalid_field(tmp_path, overrides, expected_message):
    with pytest.raises(UserError, match=rf"custom\.json: {expected_message}"):
        load_scenario_text(tmp_path, json.dumps(VALID_SCENARIO | overrides))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "must contain a JSON object"),
        ('{"ads": {"a": [0.1], "a": [0.2]}}', "duplicate key 'a'"),
    ],
    ids=["empty", "deeply_nested", "array", "duplicate_key"],
)
def test_malformed_document_is_rejected(tmp_path, text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_scenario_text(tmp_path, text)


def test_oversized_file_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(scenario_files, "MAX_FILE_BYTES", 10)
    with pytest.raises(UserError, match="exceeds the limit"):
        load_scenario_text(tmp_path, json.dumps(VALID_SCENARIO))


def test_unknown_name_error_lists_the_built_in_scenarios():
    with pytest.raises(UserError, match="ads-20x4"):
        load_scenario("ads-20x5")
