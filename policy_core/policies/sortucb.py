"""SortUCB, the paper's Algorithm 1: eliminate ads, sort the rest, then select a size by UCB."""

import numpy as np
from numpy.random import Generator

from policy_core.actions import get_feasible_actions
from policy_core.domain.catalog import NO_AD, Catalog, Pages
from policy_core.numeric.arrays import Floats
from policy_core.planning.plan import Plan, PriorityPlan, UniformPlan
from policy_core.planning.policy import PolicyInput
from policy_core.policies.ucb import batching
from policy_core.policies.ucb.arms import Arms
from policy_core.policies.ucb.bound_validation import update_confidence_bounds
from policy_core.policies.ucb.lookahead import LookaheadPolicy, predict_sortucb_pages
from policy_core.policies.ucb.ranking import EliminationState, update_elimination
from policy_core.policies.ucb.state import SORTUCB_STATE_SCHEMA, SortUcbState


def build_plan(
    policy_input: PolicyInput, state: SortUcbState | None, rng: Generator, size_divisor: int = 1
) -> tuple[Plan, SortUcbState | None]:
    """Plan one batch. The order of ads is learned on pages of `max_size // size_divisor` ads."""
    catalog = policy_input.catalog
    sizes = get_feasible_actions(catalog).sizes
    if not sizes:
        return UniformPlan(catalog), state
    exploration_size = min(max(catalog.max_size // size_divisor, sizes[0]), sizes[-1])
    arms, bound_violated, bounds = update_confidence_bounds(
        policy_input, state.bounds if state else None
    )
    previous_elimination = state.elimination if state and not bound_violated else None
    elimination = update_elimination(previous_elimination, catalog, arms)
    arm_offsets = state.arm_offsets if state else None
    if elimination.phase == "ucb":
        if arm_offsets is None:
            # Line 13, applied once. Only the arms at `exploration_size` have counts to reset.
            retained_ads = elimination.retained_ads.tolist()
            arm_offsets = arms.build_offsets((exploration_size - 1, ad) for ad in retained_ads)
        reset_arms = arms.subtract_offsets(arm_offsets)
        size_priorities = _compute_size_upper_bounds(elimination, reset_arms, policy_input)
    else:
        proximity = _compute_size_proximity(exploration_size, catalog)
        size_priorities = np.tile(proximity, (policy_input.sample_count, 1))
    ad_scores = _compute_ad_scores(elimination, arms, policy_input, rng)
    shuffle_keys = batching.sample_shuffle_keys(policy_input, rng)
    plan = PriorityPlan(catalog, size_priorities, ad_scores, shuffle_keys, phase=elimination.phase)
    return plan, SortUcbState(bounds, elimination, arm_offsets)


def _build_prefix_pages(elimination: EliminationState) -> Pages:
    """Equation (3): the best page of each size, with the size as its class."""
    has_ad = np.tri(elimination.top_k, dtype=bool)
    sizes = np.arange(1, elimination.top_k + 1)
    return Pages(np.where(has_ad, elimination.retained_ads, NO_AD), sizes)


def _compute_size_upper_bounds(
    elimination: EliminationState, arms: Arms, policy_input: PolicyInput
) -> Floats:  # [K, max_size]
    pages = _build_prefix_pages(elimination)
    is_selectable = pages.classes >= policy_input.catalog.min_size
    upper_bounds = np.zeros((policy_input.sample_count, policy_input.catalog.max_size))
    upper_bounds[:, : elimination.top_k] = batching.compute_page_upper_bounds(
        pages, arms, is_selectable, policy_input
    )
    return upper_bounds


def _compute_size_proximity(exploration_size: int, catalog: Catalog) -> Floats:  # [max_size]
    """Return priorities that select the feasible size closest to `exploration_size`."""
    return np.asarray(-np.abs(np.arange(1.0, catalog.max_size + 1) - exploration_size))


def _compute_ad_scores(
    elimination: EliminationState, arms: Arms, policy_input: PolicyInput, rng: Generator
) -> Floats:  # [K, sizes, ads]
    """Order surviving ads by fewest pulls, then ranked ads by rank, then the rest by upper bound.

    An eliminated ad is served only to a request that excludes better ads.
    """
    surviving_ads, ranked_ads = elimination.surviving_ads, elimination.ranked_ads
    base_scores = -1 / (1 + arms.upper_bounds)  # [sizes, ads]
    base_scores[:, ranked_ads] = 1 / (2 + np.arange(len(ranked_ads)))
    if elimination.phase == "ucb":
        base_scores[:, surviving_ads] = 1
        return np.broadcast_to(base_scores, (policy_input.sample_count, *base_scores.shape))
    scores = np.tile(base_scores, (policy_input.sample_count, 1, 1))
    scores[:, :, surviving_ads] = batching.compute_round_robin_scores(
        arms.impressions[:, surviving_ads], policy_input, rng
    )
    return scores


POLICY = LookaheadPolicy(
    "sortucb", build_plan, frozenset({"sizes"}), SORTUCB_STATE_SCHEMA, predict_sortucb_pages
)
