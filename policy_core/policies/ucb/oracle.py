"""The (n1, n2)-efficiency oracle: which ads to sort next, on which pages, and for what benefit.

The paper specifies the oracle's output but not its algorithm. The optimal choice of ads is a
covering problem, so this oracle generates a few proposals greedily and evaluates each exactly.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from policy_core.domain.catalog import NO_AD, Pages
from policy_core.numeric.arrays import Bools, Ints
from policy_core.policies.ucb.dominance import find_dominators

type _PageBySubset = dict[frozenset[int], int]


class ExplorationSet(NamedTuple):
    ads_to_sort: list[int]
    """The paper's B."""
    page_indices: list[int]
    """A minimum cover of `ads_to_sort` by pages of one class. Its length is n1."""
    eliminated_count: int
    """n2: the number of surviving pages that the expected order of `ads_to_sort` eliminates."""


class EfficiencyOracle:
    """Searches `pages` for the exploration set that eliminates the most surviving pages."""

    def __init__(self, pages: Pages, is_surviving: Bools, expected_ranks: Ints) -> None:
        """`expected_ranks` has each ad's estimated rank, 0 for the best; n2 depends on it."""
        self._pages, self._expected_ranks = pages, expected_ranks
        self._surviving_pages = Pages(pages.ads[is_surviving], pages.classes[is_surviving])
        self._ad_sets = [frozenset(ads) - {NO_AD} for ads in pages.ads.tolist()]
        self._swaps = _SwapIndex(self._surviving_pages, expected_ranks)
        ad_masks = np.zeros((len(pages.ads), len(expected_ranks) + 1), dtype=bool)
        np.put_along_axis(ad_masks, pages.ads, True, axis=1)
        self._ad_masks = ad_masks[:, :NO_AD]  # [pages, ads]

    def find_exploration_set(self, alpha: int, beta: int) -> ExplorationSet | None:
        """Return the proposal with the highest n2 / n1, subject to n1 <= alpha and n2 >= beta."""
        proposals = (self.evaluate_ads(ads, alpha) for ads in self._generate_proposals(alpha))
        return max(
            (proposal for proposal in proposals if proposal and proposal.eliminated_count >= beta),
            key=lambda proposal: proposal.eliminated_count / len(proposal.page_indices),
            default=None,
        )

    def evaluate_ads(self, ads: list[int], alpha: int) -> ExplorationSet | None:
        """Return the exploration set for `ads`, or None if no `alpha` pages cover them."""
        cover = self._find_minimum_cover(frozenset(ads), alpha)
        if cover is None:
            return None
        ranks = self._expected_ranks
        is_better = np.zeros((len(ranks), len(ranks)), dtype=bool)
        is_better[np.ix_(ads, ads)] = ranks[ads][:, None] < ranks[ads]
        dominator_indices = find_dominators(self._surviving_pages, is_better)
        is_eliminated = dominator_indices != np.arange(len(dominator_indices))
        return ExplorationSet(ads, cover, int(np.count_nonzero(is_eliminated)))

    def _generate_proposals(self, alpha: int) -> Iterator[list[int]]:
        """Yield the ads of the page that eliminates most, then greedily add pages of its class."""
        classes, ad_masks = self._pages.classes, self._ad_masks
        for step in range(alpha):
            best_index = int(self._swaps.count_eliminated_pages(ad_masks).argmax())
            # Sorting an ad that resolves no swap would cost rounds and eliminate nothing.
            if ads := self._swaps.find_relevant_ads(ad_masks[best_index]):
                yield ads
            if step == 0:
                class_ad_masks = self._ad_masks[classes == classes[best_index]]
            ad_masks = ad_masks[best_index] | class_ad_masks

    def _find_minimum_cover(self, ads: frozenset[int], max_pages: int) -> list[int] | None:
        subsets_by_class: dict[int, _PageBySubset] = defaultdict(dict)
        for page_index, page_class in enumerate(self._pages.classes.tolist()):
            subsets_by_class[page_class].setdefault(self._ad_sets[page_index] & ads, page_index)
        covers = (
            _find_cover(ads, page_by_subset, page_count)
            for page_count in range(1, max_pages + 1)
            for page_by_subset in subsets_by_class.values()
        )
        return next((cover for cover in covers if cover is not None), None)


def _find_cover(
    ads: frozenset[int], page_by_subset: _PageBySubset, max_pages: int
) -> list[int] | None:
    """Return at most `max_pages` pages that cover `ads`, branching on the lowest ad index."""
    if not ads:
        return []
    if max_pages > 0:
        first_ad = min(ads)
        for subset, page_index in page_by_subset.items():
            if first_ad in subset:
                partial_cover = _find_cover(ads - subset, page_by_subset, max_pages - 1)
                if partial_cover is not None:
                    return [page_index, *partial_cover]
    return None


class _SwapIndex:
    """All swaps of one ad for a better one that turn a page into another page of its class."""

    def __init__(self, pages: Pages, expected_ranks: Ints) -> None:
        groups = defaultdict(list)  # (class, shared ads) -> [(page index, the differing ad)]
        for page_index, page_class in enumerate(pages.classes.tolist()):
            ads = frozenset(pages.ads[page_index].tolist()) - {NO_AD}
            for ad in ads:
                groups[page_class, ads - {ad}].append((page_index, ad))
        swaps = [(*entry, group) for group in groups.values() if len(group) > 1 for entry in group]
        swaps.sort(key=lambda swap: swap[0])
        page_indices = np.array([page_index for page_index, _, _ in swaps], dtype=np.int64)
        self._page_offsets = np.unique(page_indices, return_index=True)[1]
        self._replaced_ads = np.array([ad for _, ad, _ in swaps], dtype=np.int64)  # [swaps]
        masks = np.zeros((len(swaps), len(expected_ranks)), dtype=np.float32)  # [swaps, ads]
        for mask, (_, _, group) in zip(masks, swaps, strict=True):
            mask[[ad for _, ad in group]] = 1
        masks *= expected_ranks < expected_ranks[self._replaced_ads, None]
        self._better_ad_masks = masks

    def count_eliminated_pages(self, ad_masks: Bools) -> Ints:  # [proposals, ads] to [proposals]
        """Return how many pages a swap eliminates once each row's ads are sorted."""
        is_resolved = self._find_resolved_swaps(ad_masks)
        is_eliminated = np.logical_or.reduceat(is_resolved, self._page_offsets, axis=1)
        return np.asarray(is_eliminated.sum(axis=1))

    def find_relevant_ads(self, ad_mask: Bools) -> list[int]:
        """Return the ads of `ad_mask` that take part in a swap that sorting them resolves."""
        is_resolved = self._find_resolved_swaps(ad_mask[None])[0]
        better_ads = np.flatnonzero(self._better_ad_masks[is_resolved].any(axis=0) & ad_mask)
        return sorted({*better_ads.tolist(), *self._replaced_ads[is_resolved].tolist()})

    def _find_resolved_swaps(self, ad_masks: Bools) -> Bools:  # [proposals, swaps]
        has_better_ad = ad_masks.astype(np.float32) @ self._better_ad_masks.T > 0
        return np.asarray(ad_masks[:, self._replaced_ads] & has_better_ad)
