"""The action space of layouts: pages listed in the catalog. Each layout is an action."""

from functools import cached_property
from random import Random

import numpy as np
from numpy.random import Generator

from policy_core.actions.base import ActionSpace
from policy_core.actions.feasible import FeasibleActions
from policy_core.actions.layout_scorer import LayoutScorer, match_layouts
from policy_core.actions.scoring import ScoreTable
from policy_core.domain.catalog import Page, Pages
from policy_core.domain.cells import Cells, encode_page_cells
from policy_core.domain.request import DEFAULT_REQUEST, Request
from policy_core.numeric.arrays import Ints


class LayoutActionSpace(ActionSpace):
    has_layouts = True

    @cached_property
    def class_count(self) -> int:
        return int(self.catalog.layout_classes.max(initial=1))

    def restrict(self, request: Request = DEFAULT_REQUEST) -> FeasibleLayouts:
        return FeasibleLayouts(self.catalog, request)

    def build_scorer(self, table: ScoreTable) -> LayoutScorer:
        return LayoutScorer(self.catalog, table)

    def _get_unchecked_class_indices(self, cells: Cells) -> Ints:
        return cells.page_class - 1

    def _enumerate_cell_keys(self) -> Ints:
        _, keys = encode_page_cells(Pages(self.catalog.layout_ads, self.catalog.layout_classes), 0)
        return np.unique(keys)


class FeasibleLayouts(FeasibleActions):
    @cached_property
    def action_indices(self) -> Ints:
        return np.flatnonzero(match_layouts(self.catalog, self.batch)[0])

    @cached_property
    def action_sizes(self) -> Ints:
        return self.catalog.layout_sizes[self.action_indices]

    @cached_property
    def action_class_indices(self) -> Ints:
        return self.catalog.layout_classes[self.action_indices] - 1

    def compute_uniform_propensity(self, page: Page) -> float:
        return 1 / self.action_count

    def compute_uniform_marginals(self, page: Page) -> list[float]:
        size = len(page.ads)
        is_match = (self.action_class_indices == page.page_class - 1) & (self.action_sizes == size)
        ads = self.catalog.layout_ads[self.action_indices[is_match], :size]
        return [count / self.action_count for count in (ads == page.ads).sum(axis=0).tolist()]

    def enumerate_uniform_pages(self) -> Pages:
        return self._build_pages(np.arange(self.action_count))

    def _count_nonempty_actions(self) -> int:
        return len(self.action_indices)

    def _sample_page(self, action: int, rng: Random) -> Page:
        return self._get_layout(action)

    def _sample_pages(self, actions: Ints, rng: Generator) -> Pages:
        return self._build_pages(actions)

    def _get_layout(self, action: int) -> Page:
        return (self.catalog.layouts or ())[int(self.action_indices[action])]

    def _build_pages(self, actions: Ints) -> Pages:
        pages = Pages.from_empty_pages(len(actions), self.catalog.max_size)
        nonempty = actions < self.nonempty_action_count
        indices = self.action_indices[actions[nonempty]]
        pages.ads[nonempty] = self.catalog.layout_ads[indices]
        pages.classes[nonempty] = self.catalog.layout_classes[indices]
        return pages
