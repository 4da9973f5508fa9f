"""The Beta posterior of `thompson`. Behavior shared with `sortucb-plus` is tested with that."""

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog
from policy_core.planning.policy import PolicyInput
from policy_core.policies.thompson import build_plan
from tests.policy_core.builders import build_counts


def test_samples_follow_beta_posterior_whose_prior_mean_is_overall_ctr():
    counts = build_counts([[9000], [1000], [0]], [[150], [50], [0]])
    policy_input = PolicyInput(Catalog.from_ad_count(3, 1), counts, sample_count=20_000)
    samples = build_plan(policy_input, None, np.random.default_rng(0))[0].ctrs[:, 0]
    alpha, beta = np.array([151, 51, 1]), np.array([8850, 950, 0]) + 49
    expected_variance = alpha * beta / (alpha + beta) ** 2 / (alpha + beta + 1)
    assert samples.mean(axis=0) == pytest.approx(alpha / (alpha + beta), rel=0.03)
    assert samples.var(axis=0) == pytest.approx(expected_variance, rel=0.08)
