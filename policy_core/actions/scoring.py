"""The interface that scores the actions of a batch of requests, for one page type."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from policy_core.actions.request_batch import RequestBatch
from policy_core.domain.catalog import Catalog, Pages
from policy_core.numeric.arrays import Bools, Floats, Ints


class ScoreTable(NamedTuple):
    """A page's gross reward is the sum over its ads of score times position weight."""

    scores: Floats  # [K, classes or 1, ads], finite
    position_weights: Floats  # [K or 1, classes, max_size], positive
    shuffle_keys: Floats | None = None  # [K, max_size]
    """Random keys in [0, 1) that order a ranked page's ads in place of `position_weights`."""
    relative_bounds: Floats | None = None  # [classes, ads]
    """Bounds on the scores' excess over sample 0, as fractions of sample 0."""


class ScoreFactors(NamedTuple):
    """What each request changes in a `ScoreTable`."""

    multipliers: Floats | None = None  # [width, requests or 1, samples or 1], not negative
    squared_bounds: Floats | None = None  # [width, requests]
    """Added to the squares of `ScoreTable.relative_bounds`."""


class ScoredActions(NamedTuple):
    """Each action's best page, for each request and sample."""

    is_feasible: Bools  # [actions, requests]
    indices: Ints  # [actions, requests or 1]: size - 1, or an index into `catalog.layouts`
    class_indices: Ints  # [actions, requests or 1]
    sizes: Ints  # [actions, requests or 1]
    gross_rewards: Floats  # [actions, requests, samples], finite
    bounds: tuple[Floats, Floats] | None  # 2 of [actions, requests, samples or 1]
    """The page's reward under the first sample, and the sum of its ads' squared bounds."""
    build_pages: Callable[[Ints, Ints], Pages]
    """Maps offsets on the action axis [requests, n] and on the sample axis [n] to pages."""


class PageScorer(ABC):
    """Scores the actions of requests. It caches whatever does not depend on the request."""

    def __init__(self, catalog: Catalog, table: ScoreTable) -> None:
        self.catalog = catalog
        self.table = table

    @abstractmethod
    def score_actions(
        self, batch: RequestBatch, sample_indices: Ints, factors: ScoreFactors
    ) -> ScoredActions:
        """Score under `sample_indices` [requests or 1, samples]. Bounds need sample 0 first."""

    @abstractmethod
    def count_elements(self, width: int, sample_count: int) -> int:
        """Return the size per request of the largest array that `score_actions` allocates."""
