"""Combine a `CtrPlan`'s scores with a batch's bids, request effects, costs and pruning."""

import numpy as np

from policy_core.actions.request_batch import RequestBatch
from policy_core.actions.scoring import ScoredActions, ScoreFactors
from policy_core.domain.catalog import NO_AD
from policy_core.numeric.arrays import Floats, Ints
from policy_core.planning.pruning import PruningBounds, prune_actions
from policy_core.planning.request_effects import RequestAdjustments
lazy from policy_core.planning.ctr_plan import CtrPlan


def compute_net_rewards(
    plan: CtrPlan,
    batch: RequestBatch,
    sample_indices: Ints,
    adjustments: RequestAdjustments | None,
    pruner: PruningBounds | None,
) -> tuple[ScoredActions, Floats]:  # [actions, requests, samples]
    """Return rewards in a unit of each request's own, and -inf for infeasible actions."""
    factors, reward_units = build_score_factors(plan, batch, adjustments)
    actions = plan.scorer.score_actions(batch, sample_indices, factors)
    costs = np.where(actions.is_feasible, 0.0, np.inf)[..., None]
    if plan.catalog.cost_per_ad:
        reward_units = reward_units * plan.get_segment_multipliers(batch)
        costs += (plan.catalog.cost_per_ad / reward_units * actions.sizes)[..., None]
    multipliers: Floats = np.ones((1, 1, 1), dtype=np.float32)
    added_squares: Floats | float = 0.0
    if adjustments:
        rows = np.arange(batch.request_count)
        multipliers = adjustments.class_multipliers[rows, :, actions.class_indices]
        added_squares = adjustments.squared_class_bounds[rows, actions.class_indices]
    rewards = actions.gross_rewards * multipliers - costs
    if pruner and actions.bounds:
        means, ad_squares = actions.bounds
        class_squares = pruner.relative_class_bounds[actions.class_indices] ** 2 + added_squares
        bounds = means + np.sqrt(ad_squares + means * means * class_squares[..., None])
        allows_empty = batch.get_min_sizes(plan.catalog) == 0
        upper_bounds = bounds * multipliers[..., :1] - costs
        prune_actions(rewards, upper_bounds, actions.class_indices, allows_empty)
    return actions, rewards


def build_score_factors(
    plan: CtrPlan, batch: RequestBatch, adjustments: RequestAdjustments | None
) -> tuple[ScoreFactors, Floats | float]:
    """Also return the unit of each request's rewards, which keeps huge bids within float32."""
    values = None
    units: Floats | float = 1.0
    if batch.bids is not None:
        values = batch.get_values(plan.catalog) * (batch.ads != NO_AD)
        max_values = np.maximum(values.max(axis=1), 1e-100)
        values, units = values / max_values[:, None], max_values
    elif not plan.catalog.has_unit_values:
        values = batch.get_values(plan.catalog)
    multipliers = None if values is None else values.T.astype(plan.ctrs.dtype)[..., None]
    if adjustments is None or not adjustments.affects_ads:
        return ScoreFactors(multipliers), units
    ad_multipliers = np.ascontiguousarray(adjustments.ad_multipliers.transpose(2, 0, 1))
    multipliers = ad_multipliers if multipliers is None else ad_multipliers * multipliers
    return ScoreFactors(multipliers, adjustments.squared_ad_bounds.T), units
