from itertools import combinations, permutations

import numpy as np
import pytest

from policy_core.policies.ucb.oracle import EfficiencyOracle
from tests.policy_core.policies.ucb.layouts import PAPER_TABLE_1, build_pages


@pytest.mark.parametrize(
    ("ads_to_sort", "table_2_page_number", "expected_eliminated_counts"),
    [([1, 2, 3], 5, {4, 5}), ([1, 2, 3, 4], 12, {7, 8, 9}), ([1, 4], 14, {3, 4})],
)
def test_efficiency_on_table_1(ads_to_sort, table_2_page_number, expected_eliminated_counts):
    """Table 2 lists 3, 6 and 3. The counts here are higher because larger pages also dominate."""
    pages, results = build_pages(PAPER_TABLE_1), []
    for order in permutations(ads_to_sort):
        ranks = np.zeros(6, dtype=int)
        ranks[list(order)] = range(len(order))
        oracle = EfficiencyOracle(pages, np.ones(15, dtype=bool), ranks)
        results.append(oracle.evaluate_ads(ads_to_sort, alpha=3))
    assert {result.eliminated_count for result in results} == expected_eliminated_counts
    [page_index] = results[0].page_indices
    assert set(ads_to_sort) <= set(pages.ads[page_index]) & set(pages.ads[table_2_page_number - 1])


def test_exploration_set_is_found_among_50_ads_and_500_layouts():
    rng, pairs = np.random.default_rng(0), list(combinations(range(50), 2))
    layouts = [pairs[index] for index in rng.choice(len(pairs), 500, replace=False)]
    pages = build_pages([layouts[:250], layouts[250:]])
    oracle = EfficiencyOracle(pages, np.ones(500, dtype=bool), rng.permutation(50))
    exploration_set = oracle.find_exploration_set(alpha=3, beta=2)
    assert exploration_set.eliminated_count >= 2
    assert len(exploration_set.page_indices) <= 3
    assert set(exploration_set.ads_to_sort) <= set(pages.ads[exploration_set.page_indices].ravel())
    assert len(set(pages.classes[exploration_set.page_indices])) == 1
