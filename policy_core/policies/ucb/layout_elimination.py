"""Lines 4 to 12 of Algorithm 3: sort small sets of ads, and eliminate the dominated layouts."""

import zlib
from functools import cached_property

import numpy as np

from policy_core.actions import get_feasible_actions
from policy_core.domain.catalog import NO_AD, Catalog, Pages
from policy_core.numeric.arrays import Bools, Ints
from policy_core.policies.ucb.arms import MIN_PULLS, Arms
from policy_core.policies.ucb.dominance import find_dominators
from policy_core.policies.ucb.oracle import EfficiencyOracle
from policy_core.policies.ucb.state import LayoutEliminationState

MAX_EXPLORED_PAGES = 3
"""The paper's alpha: the maximum number of pages in one exploration set."""
MIN_ELIMINATED_PAGES = 2
"""The paper's beta: the minimum number of pages that an exploration set should eliminate."""


class ActiveLayouts:
    """The layouts of a catalog whose ads are all active."""

    def __init__(self, catalog: Catalog) -> None:
        self.indices = indices = get_feasible_actions(catalog).action_indices
        self.pages = Pages(catalog.layout_ads[indices], catalog.layout_classes[indices])
        self.checksum = zlib.crc32(np.column_stack([self.pages.ads, self.pages.classes]).tobytes())

    @cached_property
    def ads(self) -> Ints:
        return np.unique(self.pages.ads[self.pages.ads != NO_AD])

    @cached_property
    def reindexed_pages(self) -> Pages:
        """`pages` with each ad replaced by its index in `ads`, to keep pairwise matrices small."""
        ads = self.pages.ads
        return Pages(np.where(ads == NO_AD, NO_AD, self.ads.searchsorted(ads)), self.pages.classes)

    def get_arm_indices(self, page_indices: list[int]) -> set[tuple[int, int]]:
        """Return the (class index, ad) arms that the pages at `page_indices` pull."""
        classes, ads = self.pages.classes[page_indices], self.pages.ads[page_indices]
        return {
            (page_class - 1, ad)
            for page_class, page_ads in zip(classes.tolist(), ads.tolist(), strict=True)
            for ad in page_ads
            if ad != NO_AD
        }


def update_layout_elimination(
    state: LayoutEliminationState | None, layouts: ActiveLayouts, arms: Arms
) -> LayoutEliminationState:
    """Advance once `state.ads_to_sort` is sorted. Restart from the counts if `layouts` changed."""
    page_indices = np.arange(len(layouts.indices))
    dominator_indices: Ints = page_indices
    if state and state.layout_checksum == layouts.checksum:
        if not state.explored_pages or not _is_order_known(state.ads_to_sort, arms):
            return state
        dominator_indices = state.dominator_indices
    dominator_indices = _eliminate_dominated_pages(dominator_indices, layouts, arms)
    is_surviving = dominator_indices == page_indices
    oracle = EfficiencyOracle(
        layouts.reindexed_pages, is_surviving, _estimate_ranks(layouts.ads, arms)
    )
    exploration_set = oracle.find_exploration_set(MAX_EXPLORED_PAGES, MIN_ELIMINATED_PAGES)
    if exploration_set is None:
        return LayoutEliminationState(layouts.checksum, dominator_indices, [], [])
    ads_to_sort = layouts.ads[exploration_set.ads_to_sort].tolist()
    return LayoutEliminationState(
        layouts.checksum, dominator_indices, ads_to_sort, exploration_set.page_indices
    )


def _compare_ads(ads: Ints | list[int], arms: Arms) -> Bools:  # [ads, ads]
    """Equation (28): [i, j] is True if ad i's interval is above ad j's in at least one class."""
    is_better = np.zeros((len(ads), len(ads)), dtype=bool)
    for lower_bounds, upper_bounds in zip(
        arms.lower_bounds[:, ads], arms.upper_bounds[:, ads], strict=True
    ):
        is_better |= lower_bounds[:, None] >= upper_bounds
    return is_better


def _is_order_known(ads: list[int], arms: Arms) -> bool:
    is_better = _compare_ads(ads, arms)
    return bool((is_better | is_better.T | np.eye(len(ads), dtype=bool)).all())


def _eliminate_dominated_pages(dominator_indices: Ints, layouts: ActiveLayouts, arms: Arms) -> Ints:
    """Apply the elimination rule to the surviving pages, and return new `dominator_indices`."""
    survivors, pages = np.unique(dominator_indices), layouts.reindexed_pages
    surviving_pages = Pages(pages.ads[survivors], pages.classes[survivors])
    new_dominators = survivors[find_dominators(surviving_pages, _compare_ads(layouts.ads, arms))]
    return new_dominators[survivors.searchsorted(dominator_indices)]


def _estimate_ranks(ads: Ints, arms: Arms) -> Ints:
    """Rank `ads` by observed clicks over the clicks expected of an average ad in their classes."""
    class_ctrs = arms.clicks.sum(axis=1) / np.maximum(arms.pulls.sum(axis=1), MIN_PULLS)
    relative_ctrs = (arms.clicks.sum(axis=0) + 1) / (class_ctrs @ arms.pulls + 1)
    return np.argsort(-relative_ctrs[ads], kind="stable").argsort()
