"""Page sampling. A plan's distribution is uniform over the pages of its K samples.

`sample_request_pages` and `PageDistribution` mix in the holdout and give exact propensities, for
the service. The other functions sample in bulk without either, for the simulator and replay.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.actions import FeasibleActions
from policy_core.domain.catalog import NO_AD, Page, Pages
from policy_core.domain.request import DEFAULT_REQUEST, Request
from policy_core.numeric.arrays import Ints
from policy_core.planning.plan import Plan


class SampledPage(NamedTuple):
    page: Page
    propensity: float
    """The probability of exactly this page, in this order."""
    marginals: tuple[float, ...]
    """Entry i is the probability of `page.ads[i]` at position i, with this class and size."""
    holdout: bool


def sample_request_pages(
    plan: Plan, requests: Sequence[Request], holdout_share: float, rng: Random
) -> list[SampledPage]:
    """Sample a page for each of `requests`, which must have passed `validate_request`."""
    plan_pages = plan.select_request_pages(requests)
    feasible_sets = list(map(plan.action_space.restrict, requests))
    uniform_probability = 1.0 if plan.is_uniform else holdout_share
    variates = [rng.random() for _ in requests]
    pages = Pages.from_empty_pages(len(requests), plan.catalog.max_size)
    if not plan.is_uniform:
        entries = np.arange(len(requests)), rng.choices(range(plan.sample_count), k=len(requests))
        pages.ads[:], pages.classes[:] = plan_pages.ads[entries], plan_pages.classes[entries]
    for index, variate in enumerate(variates):
        if variate < uniform_probability:
            _set_page(pages, index, feasible_sets[index].sample_uniform_page(rng))
    in_holdout = [variate < holdout_share for variate in variates]
    return _attach_propensities(pages, in_holdout, feasible_sets, plan_pages, uniform_probability)


class PageDistribution:
    """The distribution of `sample_request_pages` for one request, cached for its repetitions."""

    def __init__(
        self, plan: Plan, request: Request = DEFAULT_REQUEST, holdout_share: float = 0.0
    ) -> None:
        self.feasible = plan.action_space.restrict(request)
        self.holdout_share = holdout_share
        self.uniform_probability = 1.0 if plan.is_uniform else holdout_share
        pages = plan.select_pages(self.feasible)
        self._plan_pages = Pages(pages.ads[None], pages.classes[None])
        self._sampled_pages = self._attach_propensities(pages, holdout=False)

    def sample_page(self, rng: Random) -> SampledPage:
        variate = rng.random()
        if variate < self.uniform_probability:
            page = self.feasible.sample_uniform_page(rng)
            return self.attach_propensities(page, holdout=variate < self.holdout_share)
        return self._sampled_pages[int(rng.random() * len(self._sampled_pages))]

    def attach_propensities(self, page: Page, *, holdout: bool = False) -> SampledPage:
        """Compute the propensity and the marginals of a feasible `page`."""
        pages = Pages.from_empty_pages(1, self.feasible.catalog.max_size)
        _set_page(pages, 0, page)
        return self._attach_propensities(pages, holdout=holdout)[0]

    def _attach_propensities(self, pages: Pages, *, holdout: bool) -> list[SampledPage]:
        in_holdout, feasible_sets = [holdout] * len(pages.ads), [self.feasible] * len(pages.ads)
        return _attach_propensities(
            pages, in_holdout, feasible_sets, self._plan_pages, self.uniform_probability
        )


def _set_page(pages: Pages, index: int, page: Page) -> None:
    pages.ads[index] = page.ads + (NO_AD,) * (pages.ads.shape[1] - len(page.ads))
    pages.classes[index] = page.page_class


def _attach_propensities(
    pages: Pages,  # [requests]
    in_holdout: list[bool],
    feasible_sets: list[FeasibleActions],
    plan_pages: Pages,  # [requests or 1, K]
    uniform_weight: float,
) -> list[SampledPage]:
    plan_ads = np.ascontiguousarray(plan_pages.ads.transpose(2, 0, 1))  # [positions, requests, K]
    ads = pages.ads.T[..., None]
    is_same_action = ((plan_ads == NO_AD) == (ads == NO_AD)).all(axis=0)
    is_same_action &= plan_pages.classes == pages.classes[:, None]
    is_match = (plan_ads == ads) & is_same_action
    sample_weight = (1 - uniform_weight) / (plan_ads.shape[2] or 1)
    rows = zip(
        pages.ads.tolist(),
        pages.classes.tolist(),
        (sample_weight * is_match.all(axis=0).sum(axis=1)).tolist(),
        (sample_weight * is_match.sum(axis=2).T).tolist(),
        feasible_sets,
        in_holdout,
        strict=True,
    )
    sampled_pages = []
    for page_ads, page_class, propensity, plan_marginals, feasible, holdout in rows:
        page = Page(tuple(page_ads[: len(page_ads) - page_ads.count(NO_AD)]), page_class)
        total = min(propensity + uniform_weight * feasible.compute_uniform_propensity(page), 1.0)
        pairs = zip(plan_marginals, feasible.compute_uniform_marginals(page), strict=False)
        marginals = [min(marginal + uniform_weight * uniform, 1.0) for marginal, uniform in pairs]
        sampled_pages.append(SampledPage(page, total, tuple(marginals), holdout))
    return sampled_pages


def sample_pages(plan: Plan, feasible: FeasibleActions, page_count: int, rng: Generator) -> Pages:
    """Return `page_count` independent pages."""
    if plan.is_uniform:
        return feasible.sample_uniform_pages(page_count, rng)
    pages = plan.select_pages(feasible)
    sample_indices = rng.integers(plan.sample_count, size=page_count)
    return Pages(pages.ads[sample_indices], pages.classes[sample_indices])


def sample_page_counts(
    plan: Plan, feasible: FeasibleActions, page_count: int, rng: Generator
) -> tuple[Pages, Ints]:
    """Return `sample_pages` as pages with multiplicities, in O(K) unless `plan` is uniform."""
    if plan.is_uniform:
        return feasible.sample_uniform_pages(page_count, rng), np.ones(page_count, dtype=np.int64)
    probabilities = [1 / plan.sample_count] * plan.sample_count
    return plan.select_pages(feasible), rng.multinomial(page_count, probabilities)
