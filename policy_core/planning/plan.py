"""A plan is a policy's output: K samples, each of which selects one page for a request."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from policy_core.actions import ActionSpace, FeasibleActions, get_action_space
from policy_core.actions.request_batch import RequestBatch
from policy_core.actions.scoring import PageScorer, ScoredActions, ScoreFactors, ScoreTable
from policy_core.actions.shortlist import Shortlist, build_shortlist
from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS, Catalog, Pages
from policy_core.domain.request import Context, Request
from policy_core.numeric.arrays import Bools, Floats, Ints
from policy_core.planning.batching import MAX_FULL_SCAN_ADS, RequestBatcher

Phase = Literal["elimination", "sorting", "ucb"]
PHASES: tuple[Phase, ...] = ("elimination", "sorting", "ucb")

_MAX_CHUNK_ELEMENTS = 1 << 19
"""Bounds the temporary arrays of page selection, unless a single request needs more."""


@dataclass(frozen=True, eq=False)
class Plan(ABC):
    catalog: Catalog
    phase: Phase | None = field(default=None, kw_only=True)

    is_uniform: ClassVar[bool] = False

    @cached_property
    def action_space(self) -> ActionSpace:
        return get_action_space(self.catalog)

    @property
    @abstractmethod
    def sample_count(self) -> int:
        """K, the number of samples."""

    def select_pages(self, feasible: FeasibleActions) -> Pages:  # K pages
        """Return the page that each sample selects among the `feasible` actions."""
        if feasible.ad_count > MAX_FULL_SCAN_ADS:
            ads, classes = self.select_request_pages([feasible.request])
        else:
            ads, classes = self.select_batch_pages(feasible.batch)
        return Pages(ads[0], classes[0])

    def select_request_pages(
        self, requests: Sequence[Request], sample_indices: Ints | None = None
    ) -> Pages:
        """Apply `select_batch_pages` to any requests. `sample_indices` is [1, samples]."""
        pages = self._allocate_pages(len(requests), sample_indices)
        for rows, batch in self.build_batches(requests):
            pages.ads[rows], pages.classes[rows] = self.select_batch_pages(batch, sample_indices)
        return pages

    def select_batch_pages(self, batch: RequestBatch, sample_indices: Ints | None = None) -> Pages:
        """Return ads [requests, samples, max_size] and classes [requests, samples].

        `sample_indices` is [requests or 1, samples]. The default is all K samples.
        """
        samples = np.arange(self.sample_count)[None] if sample_indices is None else sample_indices
        if (
            not (samples.size and batch.request_count)
            or not self.catalog.ad_count
            or self.catalog.layouts == ()
        ):
            return self._allocate_pages(batch.request_count, samples)
        width = batch.ads.shape[1] + batch.shortlist_width
        element_count = self.scorer.count_elements(width, samples.shape[1] + 1)
        chunk_length = max(_MAX_CHUNK_ELEMENTS // element_count, 1)
        if batch.request_count <= chunk_length:
            return self._select_chunk_pages(batch, samples)
        pages = self._allocate_pages(batch.request_count, samples)
        for start in range(0, batch.request_count, chunk_length):
            rows = slice(start, start + chunk_length)
            pages.ads[rows], pages.classes[rows] = self._select_chunk_pages(
                batch.take_rows(rows), samples if len(samples) == 1 else samples[rows]
            )
        return pages

    def build_batches(self, requests: Sequence[Request]) -> Iterable[tuple[Ints, RequestBatch]]:
        """Return `requests` as batches, each with the indices of its requests."""
        return self._batcher.build_batches(requests, self._build_shortlist)

    def count_scanned_ads(self, request: Request) -> int:
        """Return a measure of the cost of selecting pages for `request` now."""
        return self._batcher.count_scanned_ads(request)

    def _select_chunk_pages(self, batch: RequestBatch, sample_indices: Ints) -> Pages:
        raise NotImplementedError("a plan with samples must select pages")

    def _build_score_table(self) -> ScoreTable:
        raise NotImplementedError("a plan with samples must score ads")

    def _build_shortlist(self, context: Context | None) -> Shortlist:
        return build_shortlist(self.scorer.table, ScoreFactors(), self.catalog)

    def _allocate_pages(self, request_count: int, sample_indices: Ints | None) -> Pages:
        sample_count = self.sample_count if sample_indices is None else sample_indices.shape[1]
        shape = request_count, sample_count
        return Pages(
            np.full((*shape, self.catalog.max_size), NO_AD), np.full(shape, NO_LAYOUT_CLASS)
        )

    @cached_property
    def scorer(self) -> PageScorer:
        return self.action_space.build_scorer(self._build_score_table())

    @cached_property
    def _batcher(self) -> RequestBatcher:
        return RequestBatcher(self.catalog)


@dataclass(frozen=True, eq=False)
class UniformPlan(Plan):
    """A plan with no samples. Its pages follow the uniform distribution of `FeasibleActions`."""

    is_uniform: ClassVar[bool] = True

    @property
    def sample_count(self) -> int:
        return 0

    def build_batches(self, requests: Sequence[Request]) -> Iterable[tuple[Ints, RequestBatch]]:
        return []


@dataclass(frozen=True, eq=False)
class PriorityPlan(Plan):
    """Each sample selects the feasible size or layout with the highest priority.

    Values and costs are ignored, and the empty page is selected only if no other is feasible.
    """

    action_priorities: Floats  # [K, max_size or layouts]
    ad_scores: Floats | None = None  # [K, sizes or 1, ads]
    """Finite scores that select a size's ads. None gives all ads the same score."""
    shuffle_keys: Floats | None = None  # [K, max_size]
    """Random keys that order the ads, for a policy that treats a page as a set."""

    @property
    def sample_count(self) -> int:
        return len(self.action_priorities)

    def _select_chunk_pages(self, batch: RequestBatch, sample_indices: Ints) -> Pages:
        actions = self.scorer.score_actions(batch, sample_indices, ScoreFactors())
        priorities = self.action_priorities[sample_indices, actions.indices[..., None]]
        priorities = np.maximum(priorities, np.finfo(float).min, dtype=float)
        priorities = np.where(actions.is_feasible[..., None], priorities, -np.inf)
        return build_best_pages(actions, priorities, ~actions.is_feasible.any(axis=0))

    def _build_score_table(self) -> ScoreTable:
        scores = self.ad_scores
        if scores is None:
            scores = np.broadcast_to(1.0, (self.sample_count, 1, self.catalog.ad_count))
        scores, weights = scores.astype(float, copy=False), build_unit_weights(self.action_space)
        return ScoreTable(scores, weights, self.shuffle_keys)


def build_best_pages(actions: ScoredActions, objective: Floats, is_empty: Bools) -> Pages:
    """Maximise `objective` [actions, requests, samples], except where `is_empty`.

    `is_empty` is [requests] or [requests, samples].
    """
    pages = actions.build_pages(objective.argmax(axis=0), np.arange(objective.shape[2]))
    if is_empty.any():
        pages.ads[is_empty], pages.classes[is_empty] = NO_AD, NO_LAYOUT_CLASS
    return pages


def build_unit_weights(action_space: ActionSpace) -> Floats:  # [1, classes, max_size]
    """Return equal position weights, under which ads are shown in descending score order."""
    return np.ones((1, action_space.class_count, action_space.catalog.max_size), dtype=np.float32)
