"""Config values reach the policy, can disable each correction, and match the documentation."""

import re
from ast import literal_eval
from dataclasses import asdict
from math import inf
from pathlib import Path

import numpy as np
import pytest

from policy_core.evidence.config import DelayConfig, EvidenceConfig
from policy_core.model.config import HyperparameterConfig, ModelConfig, TimeEffectConfig
from policy_core.model.time_effects import compute_time_multiplier
from policy_core.planning.policy import PolicyInput
from policy_core.policies.sortucb_plus import SortUcbPlusConfig, build_policy
from policy_core.policies.sortucb_plus.config import ExplorationConfig
from tests.policy_core.evidence.builders import CATALOG, build_two_ad_counts

DOCUMENT_PATH = Path(__file__).parents[4] / "docs" / "sortucb-plus.md"


def run_policy(**config_fields):
    """Return the last plan and state after 20 updates with delayed clicks and a drifting CTR."""
    policy, rng = build_policy(SortUcbPlusConfig(**config_fields)), np.random.default_rng(0)
    clicks, state = np.zeros(2), None
    for step in range(1, 21):
        clicks = clicks + np.array([300, 200]) * (1 + step // 5 % 2)
        delays = np.eye(28)[5] * clicks.sum()
        counts = build_two_ad_counts([10_000 * step] * 2, clicks, delays)
        plan, state = policy.plan(PolicyInput(CATALOG, counts, 10.0 * step), state, rng)
    return plan, state


def flatten_parameters(fields):
    for name, value in fields.items():
        yield from flatten_parameters(value) if isinstance(value, dict) else [(name, value)]


def test_delay_correction_can_be_disabled():
    assert run_policy()[1].delay.cohorts
    assert not run_policy(evidence=EvidenceConfig(DelayConfig(enabled=False)))[1].delay.cohorts


def test_class_pruning_can_be_disabled():
    assert run_policy()[0].pruner is not None
    assert run_policy(exploration=ExplorationConfig(prune_classes=False))[0].pruner is None


def test_time_effects_can_be_disabled():
    config = TimeEffectConfig(min_period_clicks=inf)
    assert compute_time_multiplier(run_policy()[1].time_effects, config) != 1
    assert compute_time_multiplier(run_policy(time_effects=config)[1].time_effects, config) == 1


def test_empirical_bayes_can_be_disabled():
    config = HyperparameterConfig(cold_start_update_count=0, scale_update_growth=inf)
    assert run_policy()[1].fit.prior_scales.interaction != config.interaction_scale
    _, state = run_policy(model=ModelConfig(hyperparameters=config))
    assert state.fit.prior_scales.interaction == config.interaction_scale


def test_documented_parameters_match_defaults():
    rows = re.findall(r"^\| `(\w+)` \| (-?[\d.,e]+|True|False) \|", DOCUMENT_PATH.read_text(), re.M)
    documented = {name: literal_eval(text.replace(",", "")) for name, text in rows}
    parameters = asdict(SortUcbPlusConfig())
    del parameters["request_model"]  # documented in docs/context.md
    defaults = dict(flatten_parameters(parameters))
    assert documented == pytest.approx(defaults, rel=1e-3)
