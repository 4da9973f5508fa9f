from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policy_core.policies.ucb.dominance import find_dominators
from tests.policy_core.policies.ucb.layouts import build_pages

page_lists = st.lists(
    st.frozensets(st.integers(0, 5), min_size=1, max_size=4).map(tuple),
    min_size=1,
    max_size=10,
    unique_by=frozenset,
)


def test_page_is_never_dominated_by_a_page_of_another_class():
    """The published rule would eliminate the optimal page, (b,), because a is better than b."""
    a, b = 0, 1
    is_better = np.array([[False, True], [False, False]])
    assert find_dominators(build_pages([[(b,)], [(a,), (a, b)]]), is_better).tolist() == [0, 2, 2]


def test_one_better_ad_cannot_replace_two_ads():
    is_better = np.zeros((5, 5), dtype=bool)
    is_better[2, [0, 1]] = True
    assert find_dominators(build_pages([[(0, 1), (2, 3, 4)]]), is_better).tolist() == [0, 1]
    pages = build_pages([[(0, 1), (2, 3, 4), (1, 2)]])
    assert find_dominators(pages, is_better).tolist() == [2, 1, 2]


@given(st.lists(page_lists, min_size=1, max_size=2), st.integers(0, 999))
def test_page_is_eliminated_if_and_only_if_it_is_dominated(pages_by_class, seed):
    rng = np.random.default_rng(seed)
    means, radii = rng.random(6), rng.random(6) / 5
    is_better = (means - radii)[:, None] > means + radii
    layouts = [(index, ads) for index, pages in enumerate(pages_by_class) for ads in pages]

    def is_dominated_by(layout, other_layout):
        (page_class, ads), (other_class, other_ads) = layout, other_layout
        return page_class == other_class and any(
            all(new == old or is_better[new, old] for old, new in zip(ads, mapping, strict=True))
            for mapping in permutations(other_ads, len(ads))
        )

    dominator_indices = find_dominators(build_pages(pages_by_class), is_better)
    for layout, dominator_index in zip(layouts, dominator_indices, strict=True):
        dominator = layouts[dominator_index]
        assert is_dominated_by(layout, dominator)
        assert not any(is_dominated_by(dominator, other) for other in layouts if other != dominator)


def test_one_page_survives_a_cyclic_order():
    is_better = np.roll(np.eye(3, dtype=bool), 1, axis=1)
    dominator_indices = find_dominators(build_pages([[(0,), (1,), (2,)]]), is_better)
    assert (dominator_indices[dominator_indices] == dominator_indices).all()
