"""A plan of click-through rates, which selects the page with the highest expected net reward."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from policy_core.actions.request_batch import RequestBatch
from policy_core.actions.scoring import ScoreTable
from policy_core.actions.shortlist import Shortlist, build_shortlist
from policy_core.domain.catalog import NO_AD, Pages
from policy_core.domain.cells import Segment, Stratum
from policy_core.domain.request import Context, Request
from policy_core.domain.request_features import encode_contexts
from policy_core.numeric.arrays import Floats, Ints
from policy_core.planning.net_rewards import build_score_factors, compute_net_rewards
from policy_core.planning.plan import Plan, build_best_pages, build_unit_weights
from policy_core.planning.pruning import PruningBounds
from policy_core.planning.request_effects import RequestAdjustments, RequestEffects

FIRST_SAMPLE = np.zeros((1, 1), dtype=np.int64)


def apply_values(ctrs: Floats, values: Floats) -> Floats:  # [..., ads]
    """Return the expected reward per impression, in the precision of `ctrs`."""
    scores: Floats = np.multiply(ctrs, values, dtype=ctrs.dtype)
    return scores


@dataclass(frozen=True, eq=False)
class CtrPlan(Plan):
    """A page's net reward is the sum of CTR * value * position weight, minus the cost of its ads.

    Scores are compared to nine significant digits, or to at least four if `ctrs` is float32 and
    the request has features.
    """

    ctrs: Floats  # [K, classes or 1, ads], finite
    position_weights: Floats = field(default_factory=partial(np.ones, (0, 0, 0)))
    """Positive CTR multipliers, [K, classes, max_size]. The default, an empty array, means 1."""
    segment_multipliers: Mapping[Segment, float] = field(default_factory=dict)
    """CTR multipliers by request segment. They matter only against costs."""
    shuffle_keys: Floats | None = None  # [K, max_size]
    """Random keys that order the ads, for a policy that treats a page as a set."""
    pruner: PruningBounds | None = None
    request_effects: Callable[[], RequestEffects] | None = None
    """Builds the effects of requests with features. It is called once, by the first of them."""

    @property
    def sample_count(self) -> int:
        return len(self.ctrs)

    @cached_property
    def scores(self) -> Floats:  # [K, classes or 1, ads]
        """The CTRs with the catalog's values applied. It may be `ctrs` itself: do not modify it."""
        catalog = self.catalog
        return self.ctrs if catalog.has_unit_values else apply_values(self.ctrs, catalog.values)

    @cached_property
    def best_pages_by_class(self) -> Pages:
        """The first sample's best page of each class that has one, by ascending class."""
        feasible = self.action_space.restrict()
        if not feasible.nonempty_action_count:
            return Pages.from_empty_pages(0, self.catalog.max_size)
        actions, rewards = compute_net_rewards(self, feasible.batch, FIRST_SAMPLE, None, None)
        order = np.argsort(-rewards.ravel(), kind="stable")[: feasible.nonempty_action_count]
        _, first_indices = np.unique(actions.class_indices[order, 0], return_index=True)
        ads, classes = actions.build_pages(order[None, first_indices], FIRST_SAMPLE[0])
        return Pages(ads[0], classes[0])

    def get_segment_multiplier(self, request: Request) -> float:
        return self.segment_multipliers.get(Stratum.from_request(request).segment, 1.0)

    def get_segment_multipliers(self, batch: RequestBatch) -> Floats:  # [requests]
        multipliers = np.ones(batch.request_count)
        for (*size_range, restricted), multiplier in self.segment_multipliers.items():
            if restricted == (batch.contexts is not None):
                multipliers[(batch.size_ranges == size_range).all(axis=1)] = multiplier
        return multipliers

    def compute_adjustments(
        self, batch: RequestBatch, sample_indices: Ints
    ) -> RequestAdjustments | None:
        """Return the effects of the requests' features, or None if there are none."""
        if batch.contexts is None or self._effects is None:
            return None
        return self._effects.compute_adjustments(
            batch.contexts, batch.ads, batch.predicted_ctrs, sample_indices, batch.excluded_ads
        )

    def compute_position_ctrs(self, pages: Pages) -> Floats:  # [pages, max_size]
        """Return each ad's CTR under the first sample, and 0 for padding."""
        (ctrs, weights), class_indices = self._broadcast_tables, pages.class_indices
        position_ctrs = ctrs[0, class_indices[:, None], pages.ads] * weights[0, class_indices]
        return np.asarray(position_ctrs * (pages.ads != NO_AD))

    def compute_position_rewards(self, pages: Pages) -> Floats:  # [pages, max_size]
        """Return each ad's gross reward under the first sample, and 0 for padding."""
        return apply_values(self.compute_position_ctrs(pages), self.catalog.values[pages.ads])

    def compute_cell_rewards(self, class_indices: Ints, ads: Ints, positions: Ints) -> Floats:
        """Return each cell's mean gross reward per impression, at segment multiplier 1."""
        ctrs, weights = self._broadcast_tables
        cell_ctrs = ctrs[:, class_indices, ads] * weights[:, class_indices, positions]
        return apply_values(cell_ctrs.mean(axis=0), self.catalog.values[ads])

    def _select_chunk_pages(self, batch: RequestBatch, sample_indices: Ints) -> Pages:
        samples, sample_count = sample_indices, sample_indices.shape[1]
        if (self.pruner or self.request_effects) and samples[:, 0].any():
            samples = np.hstack([np.zeros_like(samples[:, :1]), samples])  # both need the mean
        adjustments = self.compute_adjustments(batch, samples)
        actions, rewards = compute_net_rewards(self, batch, samples, adjustments, self.pruner)
        if adjustments and adjustments.is_greedy:
            rewards = rewards[..., :1]
        is_empty = ~actions.is_feasible.any(axis=0)
        if not self.catalog.min_size:
            allows_empty = batch.get_min_sizes(self.catalog) == 0
            is_empty = is_empty[:, None] | allows_empty[:, None] & (rewards.max(axis=0) < 0)
        ads, classes = build_best_pages(actions, rewards, is_empty)
        if ads.shape[1] < sample_count:
            return Pages(ads.repeat(sample_count, axis=1), classes.repeat(sample_count, axis=1))
        return Pages(ads[:, -sample_count:], classes[:, -sample_count:])

    def _build_shortlist(self, context: Context | None) -> Shortlist:
        ads, size_ranges = self.catalog.active_ads[None], np.zeros((1, 2), dtype=np.int64)
        batch = RequestBatch(
            ads, size_ranges, None if context is None else encode_contexts([context])
        )
        adjustments = self.compute_adjustments(batch, np.arange(self.sample_count)[None])
        factors, _ = build_score_factors(self, batch, adjustments)
        return build_shortlist(self.scorer.table, factors, self.catalog)

    def _build_score_table(self) -> ScoreTable:
        weights = self.position_weights
        return ScoreTable(
            self.ctrs,
            weights if weights.size else build_unit_weights(self.action_space),
            self.shuffle_keys,
            self.pruner.relative_ad_bounds if self.pruner else None,
        )

    @cached_property
    def _effects(self) -> RequestEffects | None:
        return self.request_effects() if self.request_effects else None

    @cached_property
    def _broadcast_tables(self) -> tuple[Floats, Floats]:
        """The CTRs as [K, classes, ads], and the position weights as [K, classes, max_size]."""
        shape, table = (self.sample_count, self.action_space.class_count), self.scorer.table
        return (
            np.broadcast_to(self.ctrs, (*shape, self.catalog.ad_count)),
            np.broadcast_to(table.position_weights, (*shape, self.catalog.max_size)),
        )
