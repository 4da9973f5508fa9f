"""MPMAB-s: an independent multiple-play UCB for each size, each with its own round count.

The paper does not specify how the size is selected. Here an outer UCB selects it, with the sizes as
arms and the clicks per page as the reward.
"""

from math import log

import numpy as np
from numpy.random import Generator

from policy_core.actions import get_feasible_actions
from policy_core.numeric.arrays import Floats
from policy_core.planning.plan import Plan, PriorityPlan, UniformPlan
from policy_core.planning.policy import Policy, PolicyInput
from policy_core.policies.ucb import batching
from policy_core.policies.ucb.arms import MIN_PULLS, build_arms
from policy_core.policies.ucb.state import UCB1_STATE_SCHEMA, Ucb1State


def build_plan(
    policy_input: PolicyInput, state: Ucb1State | None, rng: Generator
) -> tuple[Plan, Ucb1State | None]:
    """Plan one batch: each sample selects a size by the outer UCB, then ads by that size's UCB."""
    catalog = policy_input.catalog
    feasible = get_feasible_actions(catalog)
    if not feasible.sizes:
        return UniformPlan(catalog), state
    arms, delay = build_arms(policy_input, state.delay if state else None)
    sizes = np.arange(1, catalog.max_size + 1)
    size_pulls = np.maximum(arms.pulls.sum(axis=1) / sizes, MIN_PULLS)
    mean_rewards = arms.clicks.sum(axis=1) / size_pulls
    log_round_count = log(max(policy_input.counts.round_count, 2))
    radius_numerators = batching.UCB1_EXPLORATION_COEFFICIENT * sizes * log_round_count
    log_size_pulls = np.log(np.maximum(size_pulls, 2))
    size_priorities = np.empty((policy_input.sample_count, catalog.max_size))

    def select_size(sample_index: int, _upper_bounds: Floats) -> int:
        size_priorities[sample_index] = mean_rewards + np.sqrt(radius_numerators / size_pulls)
        size = feasible.sizes[int(size_priorities[sample_index, feasible.size_slice].argmax())]
        size_pulls[size - 1] += batching.compute_rounds_per_sample(policy_input)
        return size

    ad_scores = batching.compute_arm_upper_bounds(
        arms, log_size_pulls, select_size, policy_input, rng
    )
    shuffle_keys = batching.sample_shuffle_keys(policy_input, rng)
    return PriorityPlan(catalog, size_priorities, ad_scores, shuffle_keys), Ucb1State(delay)


POLICY = Policy("mpmab-s", build_plan, frozenset({"sizes"}), UCB1_STATE_SCHEMA)
