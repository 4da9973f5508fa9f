"""The action space of ranked pages: any ordered selection of ads. Each size is an action."""

from functools import cached_property
from math import perm
from random import Random

import numpy as np
from numpy.random import Generator

from policy_core.actions.base import ActionSpace
from policy_core.actions.feasible import FeasibleActions
from policy_core.actions.group_limits import LimitedSelections
from policy_core.actions.ranked_scorer import RankedScorer
from policy_core.actions.ranking import check_group_limit, get_limited_groups
from policy_core.actions.scoring import ScoreTable
from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS, Page, Pages
from policy_core.domain.cells import Cells, encode_cell_key
from policy_core.domain.request import DEFAULT_REQUEST, Request
from policy_core.numeric.arrays import Ints


class RankedActionSpace(ActionSpace):
    has_layouts = False

    @property
    def class_count(self) -> int:
        return self.catalog.max_size

    def restrict(self, request: Request = DEFAULT_REQUEST) -> FeasibleSizes:
        return FeasibleSizes(self.catalog, request)

    def build_scorer(self, table: ScoreTable) -> RankedScorer:
        return RankedScorer(self.catalog, table)

    def _get_unchecked_class_indices(self, cells: Cells) -> Ints:
        return np.where(cells.page_class == NO_LAYOUT_CLASS, cells.size - 1, -1)

    def _enumerate_cell_keys(self) -> Ints:
        size_indices, positions = np.tril_indices(self.catalog.max_size)
        ads = np.arange(self.catalog.ad_count)[:, None]
        return encode_cell_key(ads, NO_LAYOUT_CLASS, size_indices + 1, positions, 0)


class FeasibleSizes(FeasibleActions):
    _limited: LimitedSelections | None = None
    """Set if `max_per_group` applies."""

    @cached_property
    def action_indices(self) -> Ints:
        return np.arange(self.size_slice.start, self.size_slice.stop)

    @property
    def action_sizes(self) -> Ints:
        return np.arange(self.sizes.start, self.sizes.stop)

    @property
    def action_class_indices(self) -> Ints:
        return self.action_indices

    def compute_uniform_propensity(self, page: Page) -> float:
        return 1 / (self.action_count * self._count_pages(len(page.ads)))

    def compute_uniform_marginals(self, page: Page) -> list[float]:
        size, pinned_count = len(page.ads), len(self.request.pinned)
        marginals = [1 / self.action_count] * min(pinned_count, size)
        if size <= pinned_count:
            return marginals
        if self._limited is None:
            marginal = 1 / (self.action_count * (self.ad_count - pinned_count))
            return marginals + [marginal] * (size - pinned_count)
        propensity, count_pages = (
            self.compute_uniform_propensity(page),
            self._limited.count_pages_with_ad,
        )
        return marginals + [propensity * count_pages(ad, size) for ad in page.ads[pinned_count:]]

    def enumerate_uniform_pages(self) -> Pages | None:
        return None if self.sizes else Pages.from_empty_pages(1, self.catalog.max_size)

    def _count_nonempty_actions(self) -> int:
        return len(self.sizes)

    def _count_usable_ads(self) -> int:
        groups, limit = get_limited_groups(self.catalog), self.catalog.max_per_group
        if groups is None or limit is None:
            return self.ad_count
        self._limited = LimitedSelections(self.ads, groups, limit, self.request.pinned)
        return self._limited.max_size

    def _count_pages(self, size: int) -> float:
        pinned_count = len(self.request.pinned)
        if size <= pinned_count:
            return 1
        if self._limited:
            return self._limited.count_pages(size)
        return perm(self.ad_count - pinned_count, size - pinned_count)

    @cached_property
    def _unpinned_ads(self) -> Ints:
        pinned = self.request.pinned
        return self.ads[~np.isin(self.ads, pinned)] if pinned else self.ads

    def _sample_page(self, action: int, rng: Random) -> Page:
        if self._limited:
            return Page(self._limited.sample_page(self.sizes[action], rng))
        ads, pinned = self._unpinned_ads, self.request.pinned
        indices = rng.sample(range(len(ads)), self.sizes[action] - len(pinned))
        return Page(pinned + tuple(ads[indices].tolist()))

    def _sample_pages(self, actions: Ints, rng: Generator) -> Pages:
        pages = Pages.from_empty_pages(len(actions), self.catalog.max_size)
        if not self.sizes:
            return pages
        max_size, pinned, ads = self.sizes[-1], self.request.pinned, self._unpinned_ads
        sizes = (actions + self.sizes.start) * (actions < self.nonempty_action_count)
        pages.ads[:, : len(pinned)] = pinned
        if free_count := max_size - len(pinned):
            indices = _sample_without_replacement(len(ads), free_count, len(actions), rng)
            pages.ads[:, len(pinned) : max_size] = ads[indices]
        pages.ads[np.arange(self.catalog.max_size) >= sizes[:, None]] = NO_AD
        if self._limited:  # the pages within the limit are uniform, and so are the replacements
            random = Random(int(rng.integers(2**63)))
            for row in np.flatnonzero(~check_group_limit(self.catalog, pages.ads)):
                pages.ads[row, : sizes[row]] = self._limited.sample_page(sizes[row], random)
        return pages


def _sample_without_replacement(
    population_size: int, sample_size: int, row_count: int, rng: Generator
) -> Ints:  # [row_count, sample_size]
    """Draw each index among the remaining items, then shift it past the earlier draws."""
    indices = np.array(
        [rng.integers(population_size - draw, size=row_count) for draw in range(sample_size)]
    )
    for draw in reversed(range(sample_size - 1)):
        indices[draw + 1 :] += indices[draw + 1 :] >= indices[draw]
    return indices.T
