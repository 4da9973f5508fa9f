"""The optimal pages of requests, and the expected rewards of any pages, under the true CTRs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policy_core.actions import get_action_space
from policy_core.actions.request_batch import RequestBatch
from policy_core.actions.scoring import ScoreFactors, ScoreTable
from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS, Page, Pages
from policy_core.numeric.arrays import Floats, Ints
from policy_core.planning.ctr_plan import FIRST_SAMPLE
from policy_core.planning.plan import build_best_pages
from policy_core.simulation.context_effects import CtrMultipliers
lazy from policy_core.simulation.environment import World


class PageOutcomes(NamedTuple):
    """The truth about pages. The first three arrays have a row for each ad shown."""

    page_indices: Ints
    columns: Ints
    """Each ad's column in its request's row of the batch."""
    ctrs: Floats
    net_rewards: Floats  # [pages]


class Oracle:
    def __init__(self, world: World) -> None:
        self._world, catalog = world, world.catalog
        # A true CTR can depend on both class and size, so the scorer gets a class for each pair.
        pairs = [(NO_LAYOUT_CLASS, size) for size in range(1, catalog.max_size + 1)]
        if catalog.layouts:
            layout_pairs = [(layout.page_class, len(layout.ads)) for layout in catalog.layouts]
            numbers = {pair: number for number, pair in enumerate(dict.fromkeys(layout_pairs), 1)}
            layouts = [Page(ads, numbers[number, len(ads)]) for ads, number in catalog.layouts]
            catalog, pairs = replace(catalog, layouts=tuple(layouts)), list(numbers)
        classes, sizes = np.array(pairs).T
        self._page_classes = np.append(NO_LAYOUT_CLASS, classes)
        ctrs = world.ctrs_by_size[:, sizes - 1] + world.ctrs_by_class[:, classes]
        table = ScoreTable(ctrs.T[None], world.position_weights[None, sizes - 1])
        self.scorer = get_action_space(catalog).build_scorer(table)

    def find_best_pages(self, batch: RequestBatch, multipliers: CtrMultipliers) -> Pages:
        catalog, rows = self._world.catalog, np.arange(batch.request_count)
        if catalog.layouts == ():
            return Pages.from_empty_pages(len(rows), catalog.max_size)
        factors = batch.get_values(catalog) * multipliers.by_ad[rows[:, None], batch.ads]
        score_factors = ScoreFactors(np.ascontiguousarray(factors.T)[..., None])
        actions = self.scorer.score_actions(batch, FIRST_SAMPLE, score_factors)
        rewards = actions.gross_rewards[..., 0] * multipliers.by_size[rows, actions.sizes - 1]
        rewards = np.where(
            actions.is_feasible, rewards - catalog.cost_per_ad * actions.sizes, -np.inf
        )
        is_empty = rewards.max(axis=0) < np.where(batch.get_min_sizes(catalog), -1e300, 0)
        ads, classes = build_best_pages(actions, rewards[..., None], is_empty)
        return Pages(ads[:, 0], self._page_classes[classes[:, 0]])

    def compute_outcomes(
        self, batch: RequestBatch, multipliers: CtrMultipliers, request_indices: Ints, pages: Pages
    ) -> PageOutcomes:
        """`request_indices` [pages] holds each page's row in `batch`. CTRs are clipped at 1."""
        catalog, sizes = self._world.catalog, pages.sizes
        page_indices, positions = (pages.ads != NO_AD).nonzero()
        ads, rows = pages.ads[page_indices, positions], request_indices[page_indices]
        cell_sizes = sizes[page_indices]
        ctrs = self._world.compute_cell_ctrs(
            ads, pages.classes[page_indices], cell_sizes, positions
        )
        ctrs *= multipliers.by_ad[rows, ads] * multipliers.by_size[rows, cell_sizes - 1]
        ctrs, values, columns = np.minimum(ctrs, 1), catalog.values[ads], np.zeros_like(ads)
        if batch.bids is not None or batch.predicted_ctrs is not None:
            columns = (batch.ads[rows % len(batch.ads)] == ads[:, None]).argmax(axis=1)
            values = values if batch.bids is None else batch.bids[rows, columns]
        rewards = np.bincount(page_indices, ctrs * values, len(sizes)) - catalog.cost_per_ad * sizes
        return PageOutcomes(page_indices, columns, ctrs, rewards)

    def compute_optimal_rewards(self, batch: RequestBatch, multipliers: CtrMultipliers) -> Floats:
        rows, pages = np.arange(batch.request_count), self.find_best_pages(batch, multipliers)
        return self.compute_outcomes(batch, multipliers, rows, pages).net_rewards
