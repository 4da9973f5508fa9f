"""A target policy's distribution over pages, for one request."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from policy_core.actions import FeasibleActions
from policy_core.actions.ranking import get_limited_groups
from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS, Page, Pages
from policy_core.evaluation.dataset import Granularity
from policy_core.evaluation.errors import PageProbabilityUnavailableError
from policy_core.evaluation.limits import MAX_POSITIONS
from policy_core.evaluation.reward_model import RewardModel
from policy_core.evaluation.rows import (
    AggregatedRows,
    encode_ad_placement_key,
    encode_placement_key,
    hash_pages,
)
from policy_core.numeric.arrays import Floats, Ints, look_up_by_key


class TargetDistribution(Protocol):
    @property
    def nonempty_probability(self) -> float:
        """The probability of a page with at least one ad."""

    @property
    def mean_size(self) -> float:
        """The expected number of ads on a page."""

    def compute_probabilities(self, rows: AggregatedRows, granularity: Granularity) -> Floats:
        """Return each logged cell's or page's probability; 0 for an empty page (no reward)."""

    def predict_reward(self, model: RewardModel) -> Floats:  # [folds]
        """Return the expected gross reward of one decision under `model`."""


class UniformRankedDistribution(NamedTuple):
    """The uniform distribution of a ranked action space, whose pages are too many to enumerate."""

    feasible: FeasibleActions

    @property
    def nonempty_probability(self) -> float:
        return len(self.feasible.sizes) / self.feasible.action_count

    @property
    def mean_size(self) -> float:
        return sum(self.feasible.sizes) / self.feasible.action_count

    @property
    def has_page_rules(self) -> bool:
        feasible = self.feasible
        return bool(feasible.request.pinned) or get_limited_groups(feasible.catalog) is not None

    def compute_probabilities(self, rows: AggregatedRows, granularity: Granularity) -> Floats:
        if granularity == "cell" and self.has_page_rules:
            return self._enumerate_cells().compute_probabilities(rows, granularity)
        probability_by_size = np.zeros(MAX_POSITIONS + 1)
        for size in self.feasible.sizes:
            # Only the size matters, and a cell is as probable as a page of one ad.
            page = Page((0,) * (size if granularity == "page" else 1))
            probability_by_size[size] = self.feasible.compute_uniform_propensity(page)
        return probability_by_size[rows.size]

    def predict_reward(self, model: RewardModel) -> Floats:
        if self.has_page_rules:
            return self._enumerate_cells().predict_reward(model)
        feasible = self.feasible
        placement_keys = np.concatenate(
            [
                encode_placement_key(NO_LAYOUT_CLASS, size, np.arange(size))
                for size in feasible.sizes
            ]
        )
        page_ctrs = model.get_placement_ctrs(placement_keys).sum(axis=1) / feasible.action_count
        return np.asarray(model.ad_multipliers[:, feasible.ads].mean(axis=1) * page_ctrs)

    def _enumerate_cells(self) -> EnumeratedDistribution:
        """Under page rules, a cell's probability depends on whether it is pinned, and its group."""
        feasible, pinned = self.feasible, self.feasible.request.pinned
        ads = np.setdiff1d(feasible.ads, pinned).astype(np.int64)
        groups = get_limited_groups(feasible.catalog)
        _, first_indices, group_indices = np.unique(
            0 * ads if groups is None else groups[ads], return_index=True, return_inverse=True
        )
        cells = []  # (ads, placement keys, probabilities) of each size and position
        for size in feasible.sizes:
            free_count = size - len(pinned)
            pages = [Page(pinned + (ad,) * free_count) for ad in ads[first_indices].tolist()]
            marginals = np.array([feasible.compute_uniform_marginals(page)[-1] for page in pages])
            positions = [(np.array([ad]), np.array([1 / feasible.action_count])) for ad in pinned]
            columns = [*positions, *[(ads, marginals[group_indices])] * free_count]
            for position, (cell_ads, probabilities) in enumerate(columns):
                keys = encode_placement_key(NO_LAYOUT_CLASS, size, np.full(len(cell_ads), position))
                cells.append((cell_ads, keys, probabilities))
        ad, placement_key, probability = map(np.concatenate, zip(*cells, strict=True))
        return EnumeratedDistribution(
            ad, placement_key, probability, self.nonempty_probability, self.mean_size
        )


class EnumeratedDistribution(NamedTuple):
    """Explicit cell probabilities and, if known, the pages that they are derived from."""

    ad: Ints  # [cells], with possible duplicates
    placement_key: Ints  # [cells]
    probability: Floats  # [cells]
    nonempty_probability: float
    mean_size: float
    page_ads: Ints | None = None  # [pages, width], equally probable

    @classmethod
    def from_pages(cls, pages: Pages) -> Self:
        """Build the distribution in which each row of `pages` is equally probable."""
        has_ad = pages.ads != NO_AD
        page_index, position = has_ad.nonzero()
        sizes = has_ad.sum(axis=1)
        return cls(
            pages.ads[has_ad],
            encode_placement_key(pages.classes[page_index], sizes[page_index], position),
            np.full(len(page_index), 1 / len(pages.ads)),
            float((sizes > 0).mean()),
            float(sizes.mean()),
            pages.ads,
        )

    def compute_probabilities(self, rows: AggregatedRows, granularity: Granularity) -> Floats:
        if granularity == "cell":
            logged_keys = encode_ad_placement_key(rows.ad[:, 0], rows.placement_key[:, 0])
            target_keys = encode_ad_placement_key(self.ad, self.placement_key)
            probability = self.probability
        elif self.page_ads is not None:
            logged_keys, target_keys = hash_pages(rows.ad), hash_pages(self.page_ads)
            probability = np.full(len(target_keys), 1 / len(target_keys))
        else:
            raise PageProbabilityUnavailableError(
                "a target table specifies the probabilities of cells, not of pages"
            )
        sorted_keys, key_index = np.unique(target_keys, return_inverse=True)
        key_probabilities = np.asarray(np.bincount(key_index, probability), dtype=float)
        return look_up_by_key(logged_keys, sorted_keys, key_probabilities) * (rows.size > 0)

    def predict_reward(self, model: RewardModel) -> Floats:
        placement_ctrs = model.get_placement_ctrs(self.placement_key)
        return np.asarray((model.ad_multipliers[:, self.ad] * placement_ctrs) @ self.probability)
