"""Slot summaries of counts sampled from known CTRs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy_core.actions import get_action_space
from policy_core.analysis.summary import summarize_counts
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import Stratum
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.request import DEFAULT_REQUEST
from tests.policy_core.builders import build_expected_counts, catalogs, enumerate_feasible_pages

CATALOG = Catalog.from_ad_count(4, 3)
BASE_CTRS, SIZE_MULTIPLIERS = np.array([0.1, 0.3, 0.2, 0.05]), np.array([1, 0.8, 0.5])


def sample_counts(seed, impressions=2000):
    """Sample counts in which each position has 0.7 times the CTR of the previous one."""
    cells = get_action_space(CATALOG).enumerate_cells({Stratum()})
    ctrs = BASE_CTRS[cells.ad] * SIZE_MULTIPLIERS[cells.size - 1] * 0.7**cells.position
    clicks = np.random.default_rng(seed).binomial(impressions, ctrs)
    return Counts(cells, np.full(len(cells), impressions), clicks)


def test_summary_has_the_best_page_of_each_size_and_the_ad_ranking():
    summary = summarize_counts(CATALOG, sample_counts(0))
    best_pages = [class_summary.best_page.ads for class_summary in summary.classes]
    assert best_pages == [(1,), (1, 2), (1, 2, 0)]
    assert summary.best_page == Page((1, 2))
    assert summary.best_net_reward == summary.classes[1].net_reward
    assert (summary.ad_ranking.page_class, summary.ad_ranking.ads.tolist()) == (2, [1, 2, 0, 3])


def test_intervals_are_narrow_and_have_near_nominal_coverage():
    is_covered = []
    for seed in range(60):
        summary = summarize_counts(CATALOG, sample_counts(seed))
        reward, ranking = summary.best_net_reward, summary.ad_ranking
        multiplier = summary.classes[1].position_multipliers[1]
        cases = [
            (reward.low, reward.high, 0.352),
            (multiplier.low, multiplier.high, 0.7),
            (ranking.ctrs[0].low, ranking.ctrs[0].high, 0.3 * 0.8 * 0.7**0.5),
        ]
        is_covered.append([low < expected < high < 1.3 * low for low, high, expected in cases])
    assert (np.mean(is_covered, axis=0) >= 0.88).all()


def test_summary_has_the_counts_behind_each_size():
    counts = sample_counts(0)
    pair = summarize_counts(CATALOG, counts).classes[1]
    assert (pair.ad_impressions, pair.logged_page_count) == ([4000, 4000], 8000)
    assert pair.logged_click_count == counts.clicks[counts.cells.size == 2].sum()


def test_no_best_page_is_named_from_a_few_clicks():
    summary = summarize_counts(CATALOG, sample_counts(0, impressions=2))
    assert (summary.best_page, summary.best_net_reward) == (None, None)


def test_values_reorder_ads_and_a_high_cost_selects_the_empty_page():
    catalog = replace(CATALOG, values=np.array([1, 1, 1, 10.0]), cost_per_ad=0.7, min_size=0)
    summary = summarize_counts(catalog, sample_counts(0))
    assert (summary.best_page, summary.best_net_reward.value) == (Page(()), 0)
    assert summary.ad_ranking.ads[0] == 3
    assert summary.classes[0].net_reward.value == pytest.approx(0.5 - 0.7, abs=0.05)


@given(
    catalog=catalogs(), impressions=st.sampled_from([0, 2, 10**9]), ctr=st.sampled_from([0, 0.1, 1])
)
def test_summary_is_feasible_finite_and_deterministic(catalog, impressions, ctr):
    counts = (
        build_expected_counts(np.full((5, 3), ctr), impressions) if impressions else EMPTY_COUNTS
    )
    summary = summarize_counts(catalog, counts)
    assert summary.best_page in [None, *enumerate_feasible_pages(catalog, DEFAULT_REQUEST)]
    for class_summary in summary.classes:
        intervals = class_summary.net_reward, *class_summary.position_multipliers
        assert all(-np.inf < low <= value <= high < np.inf for value, low, high in intervals)
    assert all(0 <= low <= value <= high <= 1 for value, low, high in summary.ad_ranking.ctrs)
    assert summarize_counts(catalog, counts).classes == summary.classes
