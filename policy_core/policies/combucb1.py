"""CombUCB1 (Kveton et al. 2015) on the paper's reduction: one arm per (ad, size) pair."""

from math import log

import numpy as np
from numpy.random import Generator

from policy_core.actions import get_feasible_actions
from policy_core.numeric.arrays import Floats
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.plan import Plan, UniformPlan
from policy_core.planning.policy import Policy, PolicyInput
from policy_core.policies.ucb import batching
from policy_core.policies.ucb.arms import build_arms
from policy_core.policies.ucb.state import UCB1_STATE_SCHEMA, Ucb1State


def build_plan(
    policy_input: PolicyInput, state: Ucb1State | None, rng: Generator
) -> tuple[Plan, Ucb1State | None]:
    """Plan one batch: each sample selects the page with the highest sum of upper bounds."""
    catalog = policy_input.catalog
    feasible = get_feasible_actions(catalog)
    sizes = feasible.sizes
    if not sizes:
        return UniformPlan(catalog), state
    arms, delay = build_arms(policy_input, state.delay if state else None)
    rank_masks = np.tri(sizes[-1])[sizes[0] - 1 :, ::-1]  # [feasible sizes, ranks], worst first

    def select_size(_sample_index: int, upper_bounds: Floats) -> int:
        top_bounds = np.sort(upper_bounds[feasible.size_slice])[:, -sizes[-1] :]
        return sizes[int(np.vecdot(top_bounds, rank_masks).argmax())]

    log_round_counts = np.full(catalog.max_size, log(max(policy_input.counts.round_count, 2)))
    optimistic_ctrs = batching.compute_arm_upper_bounds(
        arms, log_round_counts, select_size, policy_input, rng
    )
    shuffle_keys = batching.sample_shuffle_keys(policy_input, rng)
    return CtrPlan(catalog, optimistic_ctrs, shuffle_keys=shuffle_keys), Ucb1State(delay)


POLICY = Policy("combucb1", build_plan, frozenset({"sizes"}), UCB1_STATE_SCHEMA)
