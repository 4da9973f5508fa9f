"""Scoring of ranked pages: the highest scores take the free positions with the highest weights.

Requests and samples are the last axes of the arrays, so that numpy's inner loops are long.
"""

from functools import cache, cached_property

import numpy as np

from policy_core.actions import packed_scores, ranking
from policy_core.actions.columns import Columns, concatenate_columns, locate_columns, take_page_ads
from policy_core.actions.request_batch import RequestBatch
from policy_core.actions.scoring import PageScorer, ScoredActions, ScoreFactors
from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS, Pages
from policy_core.numeric.arrays import Floats, Ints


class RankedScorer(PageScorer):
    def score_actions(
        self, batch: RequestBatch, sample_indices: Ints, factors: ScoreFactors
    ) -> ScoredActions:
        columns = self._build_columns(batch, sample_indices, factors)
        size_count, width, request_count, _ = columns.scores.shape
        if batch.contexts is None or width > packed_scores.MAX_SINGLE_PRECISION_WIDTH:
            columns = columns._replace(scores=columns.scores.astype(float, copy=False))
        top = ranking.rank_columns(columns, batch, self.catalog)
        max_sizes = np.minimum((top[:, -1, :, 0] > -np.inf).sum(axis=0), batch.size_ranges[:, 1])
        np.putmask(top, top == -np.inf, 0)
        top_columns = packed_scores.unpack_indices(top, width)

        orders, (weights_by_rank, ranks_by_position) = sample_indices, self._position_orders
        if batch.pinned is not None:
            orders = orders + np.reshape(batch.pinned_counts, (-1, 1)) * len(self.table.scores)
            weights_by_rank, ranks_by_position = self._pinned_position_orders
        weights = weights_by_rank.take(orders, axis=2)  # [ranks, sizes, requests or 1, samples]
        rows, bounds = np.arange(request_count)[:, None], None
        if columns.first_scores is not None and columns.squared_bounds is not None:
            first_weights = weights[..., :1]
            first_scores, squares = np.broadcast_arrays(
                columns.first_scores, columns.squared_bounds
            )
            entries = locate_columns(squares.shape, top_columns)
            bounds = (
                _sum_over_ranks(first_scores.take(entries), first_weights),
                _sum_over_ranks(squares.take(entries), first_weights**2),
            )

        def build_pages(actions: Ints, samples: Ints) -> Pages:
            ranks = ranks_by_position[orders[:, samples], actions]  # [requests, n, positions]
            vectors = (actions % size_count * request_count + rows) * top.shape[3] + samples
            page_columns = top_columns.take(ranks * top[0].size + vectors[..., None])
            ads = take_page_ads(columns.ads, page_columns, actions, samples)
            np.putmask(ads, ranks < 0, NO_AD)
            return Pages(ads, np.full(actions.shape, NO_LAYOUT_CLASS))

        indices = np.arange(self.catalog.max_size)[:, None]
        sizes = indices + 1
        is_feasible = (sizes >= batch.get_min_sizes(self.catalog)) & (sizes <= max_sizes)
        rewards = _sum_over_ranks(packed_scores.unpack_scores(top), weights)
        return ScoredActions(is_feasible, indices, indices, sizes, rewards, bounds, build_pages)

    def count_elements(self, width: int, sample_count: int) -> int:
        return max(width, 4 * self.catalog.max_size) * self.catalog.max_size * sample_count

    def _build_columns(self, batch: RequestBatch, samples: Ints, factors: ScoreFactors) -> Columns:
        if not batch.shortlists:
            return self._score_listed_ads(batch, samples, factors)
        is_shared = all(shortlist is batch.shortlists[0] for shortlist in batch.shortlists)
        parts = [
            shortlist.take_entries(batch.shortlist_width, samples[0])
            for shortlist in batch.shortlists[: 1 if is_shared else None]
        ]
        columns = concatenate_columns(parts, axis=2)
        if batch.pinned is not None:
            return concatenate_columns(
                [self._score_listed_ads(batch, samples, factors), columns], 1
            )
        return columns._replace(scores=columns.scores.repeat(batch.request_count // len(parts), 2))

    def _score_listed_ads(
        self, batch: RequestBatch, samples: Ints, factors: ScoreFactors
    ) -> Columns:
        scores, ads = self._gather_scores(batch, samples), np.ascontiguousarray(batch.ads.T)
        if factors.multipliers is not None:
            scores *= factors.multipliers
        if self.table.relative_bounds is None:
            return Columns(ads[None, ..., None], scores, None, None)
        squares = self.table.relative_bounds.take(ads, axis=1) ** 2
        if factors.squared_bounds is not None:
            squares = squares + factors.squared_bounds
        first = scores[..., :1].copy()
        return Columns(ads[None, ..., None], scores, first, squares[..., None] * first**2)

    def _gather_scores(self, batch: RequestBatch, sample_indices: Ints) -> Floats:
        """Return a new array of shape [sizes or 1, width, requests, samples]."""
        scores, ads = self.table.scores, batch.ads.T
        if len(batch.ads) == 1:
            if len(sample_indices) < batch.request_count:
                sample_indices = sample_indices.repeat(batch.request_count, axis=0)
            return scores.take(ads[:, 0], axis=2).transpose(1, 2, 0).take(sample_indices, axis=2)
        if len(sample_indices) == 1 and sample_indices[0].tolist() == list(range(len(scores))):
            return self._scores_by_ad.take(ads, axis=1)
        entries = ads[..., None] * len(scores) + sample_indices
        return self._scores_by_ad.reshape(scores.shape[1], -1).take(entries, axis=1)

    @cached_property
    def _scores_by_ad(self) -> Floats:  # [sizes or 1, ads, K]
        return np.ascontiguousarray(self.table.scores.transpose(1, 2, 0))

    @cached_property
    def _position_orders(self) -> tuple[Floats, Ints]:
        return self._order_positions(0)

    @cached_property
    def _pinned_position_orders(self) -> tuple[Floats, Ints]:
        """The orders for 0, 1, ... pinned ads, concatenated on the sample axis."""
        orders = map(self._order_positions, range(self.catalog.max_size + 1))
        weights, ranks = zip(*orders, strict=True)
        return np.concatenate(weights, axis=2), np.concatenate(ranks)

    def _order_positions(self, pinned_count: int) -> tuple[Floats, Ints]:
        """Return weights [ranks, sizes, K], and ranks [K, sizes, positions] padded with -1."""
        table, mask = self.table, _build_position_mask(self.catalog.max_size)
        negated_weights = table.position_weights * -mask
        keys = negated_weights
        if table.shuffle_keys is not None:
            keys = (1 + table.shuffle_keys[:, None]) * -mask
        if pinned_count:
            keys = np.where(np.arange(len(mask)) < pinned_count, -np.inf, keys)
        ranks = np.where(mask, keys.argsort(axis=2, kind="stable").argsort(axis=2), -1)
        negated_weights[..., pinned_count:].sort(axis=2)
        sample_count = len(table.scores)
        return (
            -negated_weights.T.repeat(sample_count // len(negated_weights), axis=2),
            ranks.repeat(sample_count // len(ranks), axis=0),
        )


@cache
def _build_position_mask(max_size: int) -> Floats:  # [sizes, positions], 1 where position < size
    return np.tri(max_size, dtype=np.float32)


def _sum_over_ranks(values: Floats, weights: Floats) -> Floats:
    return np.asarray(np.einsum("i...,i...->...", values, weights))
