"""Version 1 states of `sortucb-plus` and `thompson` resume as in release 0.1.0.

Release 0.1.0 wrote each file in states_v1, in format 1; never regenerate them. A file holds a
`state`, the next input, and that release's plan (4 samples, seed 0) and `next_state` for it.

`sortucb-plus` samples and updates its interaction scale differently from that release, so those are
not compared. Nor is the time-effect period in the case where that release restarted it.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog
from policy_core.domain.cells import Cells, Stratum
from policy_core.domain.counts import Counts
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import StateError, decode_state, encode_state
from policy_core.policies import POLICIES

FIXTURE_DIRECTORY = Path(__file__).with_name("states_v1")
CASES = ["instant", "before_first_discount", "delayed_with_drift"]
UNCHANGED_SAMPLES = {"sortucb-plus": slice(1), "thompson": slice(None)}
pytestmark = pytest.mark.parametrize("policy_name", ["sortucb-plus", "thompson"])


def load_record(policy_name, case):
    return decode_state((FIXTURE_DIRECTORY / f"{policy_name}.{case}.bin").read_bytes())


def flatten_fields(data, path=()):
    """Map the path of each leaf in nested dicts and lists to its value."""
    if not isinstance(data, dict | list):
        return {path: data}
    children = data.items() if isinstance(data, dict) else enumerate(data)
    return {
        leaf_path: leaf
        for key, child in children
        for leaf_path, leaf in flatten_fields(child, (*path, key)).items()
    }


def iterate_dicts(data):
    if isinstance(data, dict) and data:
        yield data
    if isinstance(data, dict | list):
        for child in data.values() if isinstance(data, dict) else data:
            yield from iterate_dicts(child)


@pytest.mark.parametrize("case", CASES)
def test_migrated_state_reproduces_released_plan_and_next_state(policy_name, case):
    policy, record = POLICIES[policy_name], load_record(policy_name, case)
    catalog = replace(Catalog.from_ad_count(4, 2), **record["catalog"])
    decisions = {Stratum(): record["round_count"]}
    counts = Counts(
        Cells(record["keys"]), record["impressions"], record["clicks"], decisions, record["delays"]
    )
    state = policy.load_state(decode_state(encode_state(policy.load_state(record["state"]))))
    policy_input = PolicyInput(catalog, counts, record["now"], sample_count=4)
    plan, next_state = policy.plan(policy_input, state, np.random.default_rng(0))

    assert plan.phase == record["phase"]
    samples = UNCHANGED_SAMPLES[policy_name]
    assert plan.scores[samples] == pytest.approx(record["scores"][samples], rel=1e-5)
    restarted_period = (policy_name, case) == ("sortucb-plus", "before_first_discount")
    if record["position_weights"] is not None and not restarted_period:
        expected_weights = record["position_weights"][samples]
        assert plan.position_weights[samples] == pytest.approx(expected_weights, rel=1e-5)
    actual, expected = (
        flatten_fields(decode_state(encode_state(value)))
        for value in (next_state, policy.load_state(record["next_state"]))
    )
    assert actual.keys() == expected.keys()
    expected.pop(("fit", "prior_scales", "interaction"), None)
    if restarted_period:
        expected = {path: value for path, value in expected.items() if "period_start" not in path}
    for path, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            assert actual[path] == pytest.approx(value, rel=1e-5, abs=1e-7), path
        else:
            assert np.array_equal(actual[path], value), path


def test_unknown_key_at_any_depth_raises(policy_name):
    state = load_record(policy_name, "delayed_with_drift")["state"]
    for fields in list(iterate_dicts(state)):
        fields["unknown_field"] = 0
        with pytest.raises(StateError, match="unknown_field"):
            POLICIES[policy_name].load_state(state)
        del fields["unknown_field"]


def test_missing_key_at_any_depth_raises(policy_name):
    state = load_record(policy_name, "delayed_with_drift")["state"]
    for fields in list(iterate_dicts(state)):
        for name in list(fields):
            value = fields.pop(name)
            with pytest.raises(StateError, match="missing required field"):
                POLICIES[policy_name].load_state(state)
            fields[name] = value
