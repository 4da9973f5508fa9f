"""The future rounds whose pages Algorithm 1 determines regardless of their clicks.

After m more pulls of an arm with N pulls, its upper bound is at least N / (N + m) of its current
value, and the same holds for the distance of its lower bound from 1. An overlap of two intervals
therefore persists for a known number of pulls, which a simulation can serve without replanning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.random import Generator

from policy_core.actions import get_feasible_actions
from policy_core.numeric.arrays import Ints
from policy_core.planning.plan import Plan, PriorityPlan
from policy_core.planning.policy import Policy, PolicyInput
from policy_core.planning.state import VersionedState
from policy_core.policies.ucb.arms import Arms, build_arms
from policy_core.policies.ucb.ranking import EliminationState
from policy_core.policies.ucb.state import SortUcbState


@dataclass(frozen=True)
class LookaheadPolicy[StateT: VersionedState](Policy[StateT]):
    """A policy that can extend a single-round plan over the rounds that are already determined."""

    predict_pages: Callable[[PolicyInput, StateT, Plan, int, Generator], Ints]
    """Map (policy_input, state, plan, max_rounds, rng) to pages, as [rounds, size].

    Valid only if the policy served every earlier round, unrestricted and without click delay.
    """


def predict_sortucb_pages(
    policy_input: PolicyInput, state: SortUcbState, plan: Plan, max_rounds: int, rng: Generator
) -> Ints:  # [rounds, size]
    """Return the pages of the next 1 to `max_rounds` rounds of Algorithm 1."""
    assert isinstance(plan, PriorityPlan)
    arms, _ = build_arms(policy_input, None)
    sizes = get_feasible_actions(plan.catalog).sizes
    priority_by_size = {size: plan.action_priorities[0, size - 1] for size in sizes}
    size = max(priority_by_size, key=priority_by_size.__getitem__)
    if state.elimination.phase == "ucb":
        page, upper_bound = state.elimination.retained_ads[:size], priority_by_size.pop(size)
        pulls = arms.subtract_offsets(state.arm_offsets or ()).pulls[size - 1, page].min()
        round_count = max_rounds
        if priority_by_size:
            round_count = ceil(pulls * (upper_bound / max(priority_by_size.values()) - 1))
        pages = np.tile(page, (min(max(round_count, 1), max_rounds), 1))
    else:
        pages = _build_round_robin_pages(state.elimination, arms, size, max_rounds, rng)
    return rng.permuted(pages, axis=1)


def _build_round_robin_pages(
    elimination: EliminationState, arms: Arms, size: int, max_rounds: int, rng: Generator
) -> Ints:  # [rounds, size]
    """Cycle through the surviving ads for as many rounds as test (2) cannot succeed."""
    ads = rng.permutation(elimination.surviving_ads)
    pulls, ads_per_page = arms.pulls[size - 1, ads], min(size, len(ads))
    dominator_count = min(elimination.top_k, len(ads) - 1)
    threshold = np.sort(arms.lower_bounds[size - 1, ads])[-dominator_count]
    overlap = arms.upper_bounds[size - 1, ads].min() - threshold
    safe_pull_count = max(int(pulls.min() * overlap), 0)
    round_count = min(1 + safe_pull_count * len(ads) // ads_per_page, max_rounds)
    # Pull counts differ by at most one, so least-pulled-first is a round robin.
    schedule = ads[pulls.argsort(kind="stable")][np.arange(round_count * ads_per_page) % len(ads)]
    padding_ads = np.tile(elimination.ranked_ads[: size - ads_per_page], (round_count, 1))
    return np.hstack([schedule.reshape(round_count, ads_per_page), padding_ads])
