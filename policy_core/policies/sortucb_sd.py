"""SortUCB-SD, the paper's Algorithm 3: eliminate layouts by the order of ads, then run UCB."""

from typing import override

import numpy as np
from numpy.random import Generator

from policy_core.domain.catalog import Catalog
from policy_core.numeric.arrays import Floats
from policy_core.planning.plan import Phase, Plan, PriorityPlan, UniformPlan
from policy_core.planning.policy import Policy, PolicyInput
from policy_core.policies.ucb.arms import Arms
from policy_core.policies.ucb.batching import compute_page_upper_bounds
from policy_core.policies.ucb.bound_validation import update_confidence_bounds
from policy_core.policies.ucb.layout_elimination import ActiveLayouts, update_layout_elimination
from policy_core.policies.ucb.state import (
    SORTUCB_SD_STATE_SCHEMA,
    LayoutEliminationState,
    SortUcbSdState,
)

MAX_ADS_IN_LAYOUTS = 1_000
"""Limits the elimination rule, which compares every pair of ads."""


def build_plan(
    policy_input: PolicyInput, state: SortUcbSdState | None, rng: Generator
) -> tuple[Plan, SortUcbSdState | None]:
    """Plan one batch: the explored layouts in round robin, or UCB over the surviving layouts."""
    catalog, layouts = policy_input.catalog, ActiveLayouts(policy_input.catalog)
    if not len(layouts.indices):
        return UniformPlan(catalog), state
    arms, bound_violated, bounds = update_confidence_bounds(
        policy_input, state.bounds if state else None
    )
    previous_elimination = state.elimination if state and not bound_violated else None
    elimination = update_layout_elimination(previous_elimination, layouts, arms)
    phase: Phase = "sorting" if elimination.explored_pages else "ucb"
    explored_arms, arm_offsets = (state.explored_arms, state.arm_offsets) if state else ([], None)
    if phase == "ucb":
        if arm_offsets is None:
            # Line 13, applied once. Only the explored arms have counts to reset.
            explored_arms, arm_offsets = [], arms.build_offsets(explored_arms)
        arms = arms.subtract_offsets(arm_offsets)
    elif arm_offsets is None:
        new_arms = layouts.get_arm_indices(elimination.explored_pages)
        explored_arms = sorted(new_arms.union(explored_arms))
    priorities = np.zeros((policy_input.sample_count, len(catalog.layout_ads)))
    priorities[:, layouts.indices] = _compute_priorities(elimination, layouts, arms, policy_input)
    plan = PriorityPlan(catalog, priorities, phase=phase)
    return plan, SortUcbSdState(bounds, elimination, explored_arms, arm_offsets)


def _compute_priorities(
    elimination: LayoutEliminationState,
    layouts: ActiveLayouts,
    arms: Arms,
    policy_input: PolicyInput,
) -> Floats:  # [K, pages]
    """Rank the explored pages first, in round robin, and then the others by equation (30)."""
    dominator_indices, explored_pages = elimination.dominator_indices, elimination.explored_pages
    is_surviving = dominator_indices == np.arange(len(dominator_indices))
    upper_bounds = compute_page_upper_bounds(layouts.pages, arms, is_surviving, policy_input)
    # An eliminated page ranks just below its dominator, for requests that exclude the dominator.
    max_priorities = np.nextafter(upper_bounds[:, dominator_indices], 0)
    priorities = np.where(is_surviving, upper_bounds, np.minimum(upper_bounds, max_priorities))
    if page_count := len(explored_pages):
        shifts = policy_input.counts.round_count + np.arange(policy_input.sample_count)[:, None]
        rotation = (shifts + np.arange(page_count)) % page_count
        priorities[:, explored_pages] = upper_bounds.max() + 1 + rotation
    return priorities


class _SortUcbSdPolicy(Policy[SortUcbSdState]):
    @override
    def find_incompatibility(self, catalog: Catalog) -> str | None:
        ad_count = len({ad for layout in catalog.layouts or () for ad in layout.ads})
        if ad_count > MAX_ADS_IN_LAYOUTS:
            return (
                f"policy {self.name} supports at most {MAX_ADS_IN_LAYOUTS} ads in its layouts, "
                f"got {ad_count}"
            )
        return super().find_incompatibility(catalog)


POLICY = _SortUcbSdPolicy("sortucb-sd", build_plan, frozenset({"layouts"}), SORTUCB_SD_STATE_SCHEMA)
