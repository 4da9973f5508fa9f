from math import log, sqrt

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog
from policy_core.planning.policy import PolicyInput
from policy_core.policies import POLICIES
from tests.policy_core.builders import build_counts, select_ad_sets

IMPRESSIONS = [[100, 200], [50, 300], [10, 100]]
CLICKS = [[60, 80], [10, 90], [1, 5]]
COUNTS = build_counts(IMPRESSIONS, CLICKS, 460)


def plan_single_round(policy_name, counts):
    policy_input = PolicyInput(Catalog.from_ad_count(3, 2), counts, sample_count=1, batch_size=1)
    return POLICIES[policy_name].plan(policy_input, None, np.random.default_rng(0))[0]


def test_combucb1_adds_the_ucb1_radius_to_each_arm_mean():
    expected = np.divide(CLICKS, IMPRESSIONS) + np.sqrt(1.5 * log(460) / np.array(IMPRESSIONS))
    plan = plan_single_round("combucb1", COUNTS)
    assert pytest.approx(expected) == plan.scores[0].T
    assert select_ad_sets(plan) == {frozenset({0, 1})}


def test_combucb1_selects_an_unpulled_arm_first():
    counts = build_counts([[9, 9], [0, 9], [9, 9]], [[9, 9], [0, 9], [9, 9]])
    assert select_ad_sets(plan_single_round("combucb1", counts)) == {frozenset({1})}


def test_mpmab_s_uses_per_size_round_counts_and_ranks_sizes_by_clicks_per_page():
    plan = plan_single_round("mpmab-s", COUNTS)
    assert plan.ad_scores[0, 0, 0] == pytest.approx(0.6 + sqrt(1.5 * log(160) / 100))
    assert plan.ad_scores[0, 1, 0] == pytest.approx(0.4 + sqrt(1.5 * log(300) / 200))
    expected = [71 / 160 + sqrt(1.5 * log(460) / 160), 175 / 300 + sqrt(3 * log(460) / 300)]
    assert plan.action_priorities[0] == pytest.approx(expected)


@pytest.mark.parametrize("policy_name", ["combucb1", "mpmab-s"])
@pytest.mark.parametrize("pulls", [0, 1, 1000])
def test_batched_plan_distributes_samples_over_tied_ads(policy_name, pulls):
    counts = build_counts(np.full((40, 1), pulls), np.zeros((40, 1), int))
    policy_input = PolicyInput(Catalog.from_ad_count(40, 1), counts)
    plan, _ = POLICIES[policy_name].plan(policy_input, None, np.random.default_rng(0))
    assert len(select_ad_sets(plan)) == 32
