"""`states_v1.json` holds the states that release 0.1.0 encoded after each of STEPS, in base64."""

import json
from base64 import b64decode
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import Cells, Stratum, encode_cell_key
from policy_core.domain.counts import DELAY_EDGES, Counts
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import StateError, decode_state, encode_state
from policy_core.policies import POLICIES

RELEASED_STATES = json.loads(Path(__file__).with_name("states_v1.json").read_text())
CTRS = np.array([0.9, 0.7, 0.5, 0.3, 0.1])
STEPS = [(0, 10), (1000, 1500), (2000, 50_000), (3000, 50_100)]  # (time, impressions per ad)
DELAY_BUCKETS = {"instant": 0, "delayed": 12}

pytestmark = pytest.mark.parametrize("policy_name", RELEASED_STATES)


def build_policy_input(policy_name, delay_type, now, impressions):
    has_layouts = policy_name == "sortucb-sd"
    layouts = tuple(Page(ads, 1) for ads in combinations(range(5), 2)) if has_layouts else None
    cells = Cells(encode_cell_key(np.arange(5), int(has_layouts), 2, 0, Stratum().key))
    clicks, delays = (CTRS * impressions).astype(np.int64), np.zeros(len(DELAY_EDGES), np.int64)
    delays[DELAY_BUCKETS[delay_type]] = clicks.sum()
    counts = Counts(
        cells, np.full(5, impressions), clicks, {Stratum(): 5 * impressions // 2}, delays
    )
    return PolicyInput(replace(Catalog.from_ad_count(5, 2), layouts=layouts), counts, float(now))


def decode_released_state(policy_name, delay_type="delayed", step=-1):
    return decode_state(b64decode(RELEASED_STATES[policy_name][delay_type][step]))


@pytest.mark.parametrize("delay_type", DELAY_BUCKETS)
def test_migrated_state_equals_the_state_computed_from_the_same_inputs(policy_name, delay_type):
    policy, state = POLICIES[policy_name], None
    for step, (now, impressions) in enumerate(STEPS):
        policy_input = build_policy_input(policy_name, delay_type, now, impressions)
        _, expected = policy.plan(policy_input, state, np.random.default_rng(0))
        state = policy.load_state(decode_released_state(policy_name, delay_type, step))
        assert encode_state(state) == encode_state(expected)


def test_unknown_version_1_key_is_rejected(policy_name):
    with pytest.raises(StateError, match="unexpected_key"):
        POLICIES[policy_name].load_state(decode_released_state(policy_name) | {"unexpected_key": 1})


def test_missing_version_1_key_is_rejected(policy_name):
    data = decode_released_state(policy_name)
    for key in data.keys() - {"offset"}:  # Version 1 omits `offset` before the UCB phase.
        with pytest.raises(StateError):
            POLICIES[policy_name].load_state({name: data[name] for name in data.keys() - {key}})
