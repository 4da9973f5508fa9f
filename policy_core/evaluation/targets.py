"""Fixed target policies. Each is restricted to the ads and sizes that a request allows.

An ad that is not in the log has the index `catalog.ad_count`.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.actions import FeasibleActions
from policy_core.actions.ranking import get_limited_groups
from policy_core.domain.catalog import NO_AD, NO_GROUP, NO_LAYOUT_CLASS, Pages
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.distributions import (
    EnumeratedDistribution,
    TargetDistribution,
    UniformRankedDistribution,
)
from policy_core.evaluation.rows import encode_placement_key
from policy_core.evaluation.training_data import build_counts, build_log_observations
from policy_core.numeric.arrays import Bools, Floats, Ints
from policy_core.planning.policy import Policy, PolicyInput

type Target = Callable[[FeasibleActions], TargetDistribution]

_TRAINING_PLAN_COUNT = 4
"""A phased policy may need one plan per phase before its plan reflects all the counts."""
_EMPTY_PAGE_DISTRIBUTION = EnumeratedDistribution.from_pages(
    Pages(np.array([[NO_AD]]), np.array([NO_LAYOUT_CLASS]))
)


def build_uniform_distribution(feasible: FeasibleActions) -> TargetDistribution:
    """Return the distribution that the holdout samples from. This function is a `Target`."""
    pages = feasible.enumerate_uniform_pages()
    if pages is None:
        return UniformRankedDistribution(feasible)
    return EnumeratedDistribution.from_pages(pages)


def build_fixed_page_target(
    ads: Sequence[int], page_class: int = NO_LAYOUT_CLASS, max_size: int | None = None
) -> Target:
    """Return a target of the first `max_size` eligible `ads`; a layout, only if it is complete."""

    def build_distribution(feasible: FeasibleActions) -> TargetDistribution:
        page_size = max(len(feasible.request.pinned), max_size or feasible.catalog.max_size)
        shown_ads = _apply_page_rules(ads, feasible)[: min(page_size, feasible.sizes.stop - 1)]
        is_incomplete_layout = page_class != NO_LAYOUT_CLASS and shown_ads != list(ads)
        if len(shown_ads) not in feasible.sizes or is_incomplete_layout:
            return _EMPTY_PAGE_DISTRIBUTION
        pages = Pages(np.array([shown_ads]), np.array([page_class]))
        return EnumeratedDistribution.from_pages(pages)

    return build_distribution


class TabularPolicy(NamedTuple):
    """The probability of each (ad, size, position) cell."""

    ad: Ints  # [cells]
    size: Ints  # [cells]
    position: Ints  # [cells], zero-based
    probability: Floats  # [cells], positive

    def build_distribution(self, feasible: FeasibleActions) -> TargetDistribution:
        """Renormalize each position over the eligible ads, and truncate oversized pages."""
        size = self.size.clip(max=feasible.sizes.stop - 1)
        is_feasible = (self.position < size) & (size >= feasible.sizes.start)
        if not is_feasible.any():
            return _EMPTY_PAGE_DISTRIBUTION
        is_eligible = _build_eligibility_mask(feasible)[self.ad]
        placement_key = encode_placement_key(NO_LAYOUT_CLASS, self.size, self.position)
        total_mass, eligible_mass = (
            np.bincount(placement_key, self.probability * mask)[placement_key]
            for mask in (1, is_eligible)
        )
        # A position with no eligible ad keeps its probabilities, which then reduce the coverage.
        probability = self.probability * np.divide(
            total_mass * is_eligible, eligible_mass, np.ones(len(size)), where=eligible_mass > 0
        )
        first_position_mass = self.probability * (self.position == 0)
        page_probability = first_position_mass * is_feasible / first_position_mass.sum()
        return EnumeratedDistribution(
            self.ad[is_feasible],
            encode_placement_key(NO_LAYOUT_CLASS, size, self.position)[is_feasible],
            probability[is_feasible],
            float(page_probability.sum()),
            float(page_probability @ size),
        )


def train_target(policy: Policy[Any], log: AggregatedLog, rng: Generator) -> Target:
    """Return the plan that `policy` would serve after observing `log`, with its exploration.

    `log` is a result of `adapt_log_to_policy`.
    """
    counts, observations = build_counts(log), build_log_observations(log, rng)
    state = None
    for step in range(_TRAINING_PLAN_COUNT):
        policy_input = PolicyInput(
            log.catalog, counts, counts.round_count + step, observations=observations
        )
        plan, state = policy.plan(policy_input, state, rng)

    def build_distribution(feasible: FeasibleActions) -> TargetDistribution:
        if plan.is_uniform:
            return build_uniform_distribution(feasible)
        return EnumeratedDistribution.from_pages(plan.select_pages(feasible))

    return build_distribution


def _apply_page_rules(ads: Sequence[int], feasible: FeasibleActions) -> list[int]:
    """Return the pinned ads, and then the eligible `ads` that are within `max_per_group`."""
    is_eligible, catalog = _build_eligibility_mask(feasible), feasible.catalog
    page_ads = [ad for ad in dict.fromkeys((*feasible.request.pinned, *ads)) if is_eligible[ad]]
    if (groups := get_limited_groups(catalog)) is None:
        return page_ads
    group_counts: Counter[int] = Counter()
    allowed_ads = []
    for ad in page_ads:
        group = int(groups[ad]) if ad < catalog.ad_count else NO_GROUP
        group_counts[group] += 1
        if group == NO_GROUP or group_counts[group] <= (catalog.max_per_group or 0):
            allowed_ads.append(ad)
    return allowed_ads


def _build_eligibility_mask(feasible: FeasibleActions) -> Bools:  # [ads + 1]
    """Mark the eligible ads, and the last index, which represents any ad not in the log."""
    is_eligible = np.zeros(feasible.catalog.ad_count + 1, dtype=bool)
    is_eligible[feasible.ads] = is_eligible[-1] = True
    return is_eligible
