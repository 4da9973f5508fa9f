"""Sample a plan from the posterior, clipping each ad's deviation at an upper confidence bound.

Plain posterior sampling over-explores most ads. Narrower samples save those clicks, but abandon a
good ad after a few unclicked impressions. So samples are wide, and are clipped at a bound that
grows with the posterior variance and the expected future clicks, after Lai's index (1987). The
ad-specific deviation is never negative. An ad is explored whenever its bound exceeds the page's
lowest score, at any round count.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.evidence.weighting import WeightingResult
from policy_core.model.posterior import Effects, Posterior
from policy_core.model.prediction import ModelFit
from policy_core.model.request.effects import build_request_effects
from policy_core.model.request.state import RequestFit
from policy_core.numeric.arrays import Floats
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.pruning import PruningBounds
from policy_core.planning.request_effects import RequestEffects
from policy_core.policies.sortucb_plus.config import ExplorationConfig, SortUcbPlusConfig
from policy_core.policies.sortucb_plus.request_sampling import sample_request_effects


class ExplorationInput(NamedTuple):
    expected_future_clicks: float
    """The expected clicks of one position over the discounted horizon."""
    overall_ctr: float
    pending_clicks: Floats  # [classes, ads]
    """The expected clicks that have not arrived yet."""


class _ConfidenceBounds(NamedTuple):
    """Upper bounds on the deviations from the posterior mean, in log CTR."""

    by_arm: Floats  # [classes, ads], for the ad-specific deviation
    by_class: Floats  # [classes], for the shared effects of the class's best page


def compute_exploration_input(
    weighting: WeightingResult, round_count: int, fit: ModelFit, config: ExplorationConfig
) -> ExplorationInput:
    mature_total = weighting.undiscounted.impressions.sum()
    discounted_total = weighting.own_discounted.impressions.sum()
    horizon = config.base_horizon + config.horizon_growth * max(round_count, 0)
    horizon = max(float(horizon * (discounted_total + 1) / (mature_total + 1)), config.min_horizon)
    pending = weighting.pending_impressions
    pending_clicks = pending * fit.predict_cell_ctrs() if pending.any() else pending
    overall_ctr = weighting.estimate_own_ctr()
    return ExplorationInput(
        expected_future_clicks=overall_ctr * horizon,
        overall_ctr=overall_ctr,
        pending_clicks=fit.design_index.sum_by_arm(pending_clicks),
    )


def sample_plan(
    fit: ModelFit,
    mean_plan: CtrPlan,
    exploration: ExplorationInput,
    sample_count: int,
    rng: Generator,
    config: SortUcbPlusConfig,
    request_fit: RequestFit | None = None,
) -> CtrPlan:
    """Return a plan whose sample 0 is `mean_plan`, followed by at least one random sample."""
    typical_plan = _rank_by_exposure(mean_plan, fit.posterior) if request_fit else mean_plan
    bounds = _compute_bounds(fit, typical_plan, exploration, config.exploration)
    max_sample_count = config.exploration.max_plan_elements // bounds.by_arm.size
    sample_count = max(min(sample_count, max_sample_count), 2)
    deviations = _sample_deviations(
        fit.posterior, bounds.by_arm, sample_count, rng, config.exploration
    )
    ctrs, position_weights = fit.exponentiate_effects(deviations)
    ctrs *= mean_plan.ctrs
    _, class_count, ad_count = ctrs.shape
    pruner = PruningBounds(
        relative_ad_bounds=np.expm1(bounds.by_arm[:class_count, :ad_count]),
        relative_class_bounds=np.expm1(bounds.by_class),
    )
    seed = rng.integers(2**63)

    def build_effects() -> RequestEffects:
        samples = sample_request_effects(
            bounds.by_arm[:class_count, :ad_count],
            exploration.expected_future_clicks,
            sample_count,
            np.random.default_rng(seed),
            config.exploration,
        )
        return build_request_effects(request_fit, fit.catalog, exploration.overall_ctr, samples)

    return CtrPlan(
        fit.catalog,
        ctrs,
        position_weights=position_weights * mean_plan.position_weights,
        segment_multipliers=mean_plan.segment_multipliers,
        pruner=pruner if config.exploration.prune_classes else None,
        request_effects=build_effects,
    )


def _rank_by_exposure(mean_plan: CtrPlan, posterior: Posterior) -> CtrPlan:
    """Return a plan whose best pages have the ads that are typically served.

    With bids or targeting, the best pages by the catalog's values may never be served, and their
    variance would then keep every class's bound wide.
    """
    catalog = mean_plan.catalog
    values = 1 + posterior.arm_precision.sum(axis=0)[: catalog.ad_count]
    return replace(mean_plan, catalog=replace(catalog, values=values, cost_per_ad=0.0))


def _compute_bounds(
    fit: ModelFit, mean_plan: CtrPlan, exploration: ExplorationInput, config: ExplorationConfig
) -> _ConfidenceBounds:
    posterior = fit.posterior
    ad_variance = posterior.ad_terms.variance
    if exploration.pending_clicks.any():
        # Pending clicks will reduce the variance, so their exploration need not be repeated.
        added_precision = config.pending_click_weight * exploration.pending_clicks
        ad_variance = posterior.predict_ad_variance(added_precision)

    best_pages, class_variance = mean_plan.best_pages_by_class, np.zeros(len(ad_variance))
    rewards = mean_plan.compute_position_rewards(best_pages)
    class_variance[best_pages.class_indices], _ = fit.compute_page_variances(best_pages, rewards)

    def compute_bound(variance: Floats, coefficient: float) -> Floats:
        log_term = np.log1p(exploration.expected_future_clicks * variance)
        return np.asarray(np.sqrt(variance * coefficient * log_term), dtype=np.float32)

    return _ConfidenceBounds(
        by_arm=compute_bound(ad_variance, config.ad_exploration_coefficient),
        by_class=compute_bound(class_variance, config.class_exploration_coefficient),
    )


def _sample_deviations(
    posterior: Posterior,
    ad_bounds: Floats,  # [classes, ads]
    sample_count: int,
    rng: Generator,
    config: ExplorationConfig,
) -> Effects:
    """Sample scaled and clipped deviations from the posterior mean. Sample 0 is zero."""
    ad_effects, shared_effects = posterior.sample_shared_deviations(sample_count, rng)
    ad_effects *= config.shared_sample_scale
    shared_effects *= config.shared_sample_scale
    ad_deviations = posterior.sample_ad_deviations(sample_count, rng)
    ad_deviations *= config.ad_sample_scale
    ad_effects += config.tie_break_scale * ad_deviations
    ad_effects += ad_deviations.clip(0, ad_bounds, out=ad_deviations)
    ad_effects[0], shared_effects[0] = 0, 0
    return Effects(ad_effects, shared_effects)
