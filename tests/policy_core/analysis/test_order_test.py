import numpy as np

from policy_core.analysis.order_test import RankReversal, run_order_test
from policy_core.domain.catalog import Catalog
from tests.policy_core.builders import build_counts, build_expected_counts


def test_rank_reversal_identifies_its_ads_and_classes():
    counts = build_expected_counts([[0.3, 0.1], [0.2, 0.2], [0.05, 0.02]], 2000)
    result = run_order_test(Catalog.from_ad_count(3, 2), counts)
    assert result.reversal in (RankReversal(0, 1, 1, 2), RankReversal(1, 0, 2, 1))


def test_preserved_order_is_not_rejected_when_gaps_differ():
    counts = build_expected_counts([[0.3, 0.3], [0.29, 0.01]], 10**6)
    assert run_order_test(Catalog.from_ad_count(2, 2), counts).p_value == 1


def test_false_positive_rate_is_at_most_5_percent_for_tied_ads_with_unequal_impressions():
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(200):
        impressions = (10 ** rng.uniform(0, 5, (8, 3))).astype(int)
        counts = build_counts(impressions, rng.binomial(impressions, 0.02))
        rejection_count += run_order_test(Catalog.from_ad_count(8, 3), counts).is_rejected
    assert rejection_count <= 10
