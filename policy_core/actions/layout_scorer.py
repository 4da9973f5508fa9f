"""Scoring of layouts. Each request's action axis lists only its feasible layouts."""

from functools import cached_property, lru_cache

import numpy as np

from policy_core.actions.ranking import check_group_limit, get_limited_groups
from policy_core.actions.request_batch import RequestBatch
from policy_core.actions.scoring import PageScorer, ScoredActions, ScoreFactors
from policy_core.domain.catalog import NO_AD, Catalog, Pages
from policy_core.numeric.arrays import Bools, Floats, Ints


def match_layouts(catalog: Catalog, batch: RequestBatch) -> tuple[Bools, Ints]:
    """Return which layouts are feasible, [layouts, requests], and the column of each ad.

    The columns are [ads + 1, requests or 1]: -1 for an ineligible ad, and 0 for NO_AD.
    """
    columns = np.full((catalog.ad_count + 1, len(batch.ads)), -1, dtype=np.int32)
    columns[batch.ads, np.arange(len(batch.ads))[:, None]] = np.arange(batch.ads.shape[1])
    columns[NO_AD] = 0
    layout_ads, sizes = catalog.layout_ads.T, catalog.layout_sizes[:, None]
    is_feasible = (sizes >= batch.get_min_sizes(catalog)) & (sizes <= batch.size_ranges[:, 1])
    is_feasible &= columns.take(layout_ads, axis=0).min(axis=0) >= 0
    if batch.pinned is not None:
        for ads, pinned_ads in zip(layout_ads, batch.pinned.T, strict=False):
            is_feasible &= (ads[:, None] == pinned_ads) | (pinned_ads == NO_AD)
    if get_limited_groups(catalog) is not None:
        is_feasible &= _check_layouts(catalog)[:, None]
    return is_feasible, columns


@lru_cache(maxsize=16)
def _check_layouts(catalog: Catalog) -> Bools:  # [layouts]
    return check_group_limit(catalog, catalog.layout_ads)


class LayoutScorer(PageScorer):
    def score_actions(
        self, batch: RequestBatch, sample_indices: Ints, factors: ScoreFactors
    ) -> ScoredActions:
        catalog, rows = self.catalog, np.arange(batch.request_count)
        is_feasible, columns_by_ad = match_layouts(catalog, batch)
        action_count = max(is_feasible.sum(axis=0).max(), 1)
        layouts = (~is_feasible).argsort(axis=0, kind="stable")[
            :action_count
        ]  # [actions, requests]
        class_indices = catalog.layout_classes[layouts] - 1
        ads = catalog.layout_ads.T.take(layouts, axis=1)  # [positions, actions, requests]
        columns = columns_by_ad[ads, rows % len(batch.ads)]
        if len(sample_indices) == 1:
            scores = self._cell_scores.take(sample_indices[0], axis=2).take(layouts, axis=1)
        else:
            scores = self._cell_scores[:, layouts[..., None], sample_indices]
        if factors.multipliers is not None:
            scores *= factors.multipliers[columns, rows % factors.multipliers.shape[1]]
        rewards, bounds = scores.sum(axis=0).astype(float), None
        if self.table.relative_bounds is not None:
            squares = self.table.relative_bounds[class_indices, ads] ** 2
            if factors.squared_bounds is not None:
                squares += factors.squared_bounds[columns, rows]
            bounds = rewards[..., :1], (squares * scores[..., 0] ** 2).sum(axis=0)[..., None]

        def build_pages(actions: Ints, samples: Ints) -> Pages:
            indices = layouts[actions, rows[:, None]]
            return Pages(catalog.layout_ads[indices], catalog.layout_classes[indices])

        sizes, is_feasible = catalog.layout_sizes[layouts], is_feasible[layouts, rows]
        return ScoredActions(
            is_feasible, layouts, class_indices, sizes, rewards, bounds, build_pages
        )

    def count_elements(self, width: int, sample_count: int) -> int:
        return max(max(self.catalog.layout_ads.size, width) * sample_count, self.catalog.ad_count)

    @cached_property
    def _cell_scores(self) -> Floats:  # [positions, layouts, K], 0 for padding
        ads, class_indices = self.catalog.layout_ads.T, self.catalog.layout_classes - 1
        scores, weights = self.table.scores.T, self.table.position_weights.T
        cell_scores = scores[ads, class_indices % scores.shape[1]] * weights[:, class_indices]
        return np.ascontiguousarray(cell_scores * (ads != NO_AD)[..., None])
