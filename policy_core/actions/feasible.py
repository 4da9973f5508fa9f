"""The interface of an action space restricted to one request."""

from abc import ABC, abstractmethod
from functools import cached_property
from random import Random

import numpy as np
from numpy.random import Generator

from policy_core.actions.request_batch import RequestBatch, encode_requests
from policy_core.domain.catalog import EMPTY_PAGE, Catalog, Page, Pages
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Bools, Ints


class FeasibleActions(ABC):
    """The actions that satisfy one request, and the uniform distribution that the holdout uses.

    That distribution selects an action uniformly, and then a page of that action uniformly.
    """

    def __init__(self, catalog: Catalog, request: Request) -> None:
        self.catalog = catalog
        self.request = request
        self.ad_count = (
            len(catalog.active_ads) - len(request.exclude)
            if request.candidates is None
            else len(request.candidates)
        )
        min_size = max(catalog.min_size, request.min_size, len(request.pinned))
        max_size = min(catalog.max_size, request.max_size, self._count_usable_ads())
        self.sizes = range(max(min_size, 1), max_size + 1)
        """The feasible sizes of non-empty pages."""
        self.size_slice = slice(self.sizes.start - 1, max_size)
        """The indices of `sizes` on a size axis."""
        self.nonempty_action_count = self._count_nonempty_actions()
        self.allows_empty = min_size == 0 or self.nonempty_action_count == 0
        self.action_count = self.nonempty_action_count + self.allows_empty

    @cached_property
    def ads(self) -> Ints:  # [eligible ads]
        if self.request.candidates is not None:
            return np.array(self.request.candidates, dtype=np.int64)
        if not self.request.exclude:
            return self.catalog.active_ads
        return np.flatnonzero(self.ad_mask)

    @cached_property
    def batch(self) -> RequestBatch:
        return encode_requests([self.request], [self.ads.tolist()])

    @cached_property
    def ad_mask(self) -> Bools:  # [ads], True if eligible
        if self.request.candidates is None:
            mask = self.catalog.active.copy()
            mask[list(self.request.exclude)] = False
        else:
            mask = np.zeros(self.catalog.ad_count, dtype=bool)
            mask[self.ads] = True
        return mask

    @property
    @abstractmethod
    def action_indices(self) -> Ints:  # [nonempty actions]
        """Each action's index on an action axis: size - 1, or an index into `catalog.layouts`."""

    @property
    @abstractmethod
    def action_sizes(self) -> Ints: ...  # [nonempty actions]

    @property
    @abstractmethod
    def action_class_indices(self) -> Ints: ...  # [nonempty actions]

    def sample_uniform_page(self, rng: Random) -> Page:
        action = rng.randrange(self.action_count)
        if action == self.nonempty_action_count:
            return EMPTY_PAGE
        return self._sample_page(action, rng)

    def sample_uniform_pages(self, page_count: int, rng: Generator) -> Pages:
        """Vectorised `sample_uniform_page`."""
        return self._sample_pages(rng.integers(self.action_count, size=page_count), rng)

    @abstractmethod
    def compute_uniform_propensity(self, page: Page) -> float:
        """Return the probability that `sample_uniform_page` returns the feasible `page`."""

    @abstractmethod
    def compute_uniform_marginals(self, page: Page) -> list[float]:
        """Return, by position, the probability of that ad there with that page class and size."""

    @abstractmethod
    def enumerate_uniform_pages(self) -> Pages | None:
        """Return the pages if they are equally likely and few enough to list, or else None."""

    def _count_usable_ads(self) -> int:
        """Return an upper bound on the size of a page."""
        return self.ad_count

    @abstractmethod
    def _count_nonempty_actions(self) -> int: ...

    @abstractmethod
    def _sample_page(self, action: int, rng: Random) -> Page:
        """Sample a page of the non-empty action at offset `action` in `action_indices`."""

    @abstractmethod
    def _sample_pages(self, actions: Ints, rng: Generator) -> Pages:
        """Vectorised `_sample_page`. Offset `nonempty_action_count` is the empty page."""
