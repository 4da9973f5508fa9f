"""Fit the click model by Newton iteration; each step solves one Gaussian posterior.

The likelihood is binomial with a log link. A cell's expected clicks include the variance of its ad
effect (a variational fit), since the posterior mode overestimates ads with few clicks.
"""

from math import log
from typing import NamedTuple

import numpy as np

from policy_core.domain.catalog import Catalog
from policy_core.domain.counts import Counts
from policy_core.evidence.weighting import Evidence, limit_observational_weight
from policy_core.model.config import (
    DEFAULT_MODEL_CONFIG,
    REPORT_MODEL_CONFIG,
    ModelConfig,
    NewtonConfig,
)
from policy_core.model.design_index import DesignIndex, build_design_index
from policy_core.model.groups import compute_group_prior
from policy_core.model.hyperparameters import (
    build_default_scales,
    estimate_prior_scales,
    narrow_ad_prior,
)
from policy_core.model.posterior import Effects, Posterior
from policy_core.model.prediction import ModelFit
from policy_core.model.scale_solver import ScaleSolver
from policy_core.model.state import FitState
from policy_core.numeric.arrays import Floats


class _NewtonIterate(NamedTuple):
    mean: Effects
    ad_variance: Floats  # [classes, ads]


def fit_model(
    evidence: Evidence,
    catalog: Catalog,
    state: FitState | None,
    config: ModelConfig = DEFAULT_MODEL_CONFIG,
    prediction_weight: float = 0.0,
) -> tuple[ModelFit, FitState]:
    """Fit the model to `evidence`. `state` is only a warm start: it holds no evidence itself.

    `prediction_weight`, from 0 to 1, is how far the impressions are scaled by predicted CTRs.
    """
    index = build_design_index(evidence, catalog, config.design)
    hyperparameters = config.hyperparameters
    if prediction_weight:
        hyperparameters = narrow_ad_prior(hyperparameters, prediction_weight)
    click_count = scale_click_count = float(evidence.clicks.sum())
    prior_mean = _compute_prior_mean(index, evidence)
    if state is not None and _can_warm_start(state, index, click_count):
        iterate, scales = _load_iterate(state, index), state.prior_scales
        click_change = abs(click_count - state.clicks_at_scale_update)
        has_new_clicks = click_change > hyperparameters.scale_update_growth * click_count
        remaining_updates = int(has_new_clicks or prediction_weight > 0)
        if not has_new_clicks:
            scale_click_count = state.clicks_at_scale_update
    else:
        zeros = np.zeros(index.arm_shape)
        iterate = _NewtonIterate(Effects(zeros, prior_mean), zeros)
        scales = build_default_scales(hyperparameters)
        remaining_updates = hyperparameters.cold_start_update_count

    solver = ScaleSolver() if hyperparameters.allows_zero_scales else None
    for _ in range(config.newton.max_iteration_count):
        observations = _linearize_likelihood(evidence, index, prior_mean, iterate, config.newton)
        posterior = ungrouped = Posterior(index, scales, *observations)
        if catalog.groups is not None:
            group_prior = compute_group_prior(ungrouped, catalog.groups)
            posterior = Posterior(index, scales, *observations, group_prior)
        target = Effects(posterior.mean.ad_effects, posterior.mean.shared_effects + prior_mean)
        mean, step_norm = _apply_clipped_step(iterate.mean, target, config.newton.max_step)
        iterate = _NewtonIterate(mean, posterior.ad_terms.variance)
        if step_norm >= config.newton.step_tolerance:
            continue
        if remaining_updates:
            updated = estimate_prior_scales(ungrouped, hyperparameters)
            scales = solver.extrapolate_scales(scales, updated) if solver else updated
        if (remaining_updates := remaining_updates - 1) <= 0 or (solver and solver.is_converged):
            break

    moments = np.array([mean.ad_effects, iterate.ad_variance], dtype=np.float32)
    state = FitState(index.signature, scale_click_count, moments, mean.shared_effects, scales)
    return ModelFit(catalog, index, posterior, mean), state


def fit_counts(catalog: Catalog, counts: Counts) -> ModelFit:
    """Fit the model to undiscounted `counts` from a cold start, until the prior scales converge."""
    evidence = limit_observational_weight(Evidence.from_counts(counts))
    return fit_model(evidence, catalog, None, REPORT_MODEL_CONFIG)[0]


def _compute_prior_mean(index: DesignIndex, evidence: Evidence) -> Floats:  # [shared effects]
    """Return the design's prior mean, shifted to the slot's overall CTR."""
    prior_mean = index.design.prior_mean.copy()
    prior_mean[index.design.segment_effect_indices] += log(evidence.overall_ctr)
    return prior_mean


def _can_warm_start(state: FitState, index: DesignIndex, click_count: float) -> bool:
    click_change = abs(click_count - state.clicks_at_scale_update)
    return state.design_signature == index.signature and click_change <= 20 + click_count / 2


def _load_iterate(state: FitState, index: DesignIndex) -> _NewtonIterate:
    """Return the stored iterate, truncated or zero-padded to `index.ad_count` ads."""
    moments = np.zeros((2, *index.arm_shape))
    common_ad_count = min(index.ad_count, state.ad_effect_moments.shape[2])
    moments[:, :, :common_ad_count] = state.ad_effect_moments[:, :, :common_ad_count]
    return _NewtonIterate(Effects(moments[0], state.shared_effects), moments[1])


def _linearize_likelihood(
    evidence: Evidence,
    index: DesignIndex,
    prior_mean: Floats,
    iterate: _NewtonIterate,
    config: NewtonConfig,
) -> tuple[Floats, Floats]:  # 2 of [cells]
    """Return the precision and information of the Gaussian approximation at `iterate`."""
    ad_effects, shared_effects = iterate.mean
    ctrs = np.exp(index.compute_log_ctrs(ad_effects + iterate.ad_variance / 2, shared_effects))
    expected_clicks = evidence.impressions * ctrs
    if config.dispersion_margin:
        margins = np.exp(config.dispersion_margin * np.sqrt(iterate.ad_variance))
        ctrs /= margins.take(index.arm_indices)
    dispersion = np.maximum(1 - ctrs, config.min_no_click_probability)
    inverse_dispersion = 1 / np.maximum(dispersion, expected_clicks / config.max_cell_precision)
    precision = expected_clicks * inverse_dispersion
    centered_log_ctrs = index.compute_log_ctrs(ad_effects, shared_effects - prior_mean)
    gradient = (evidence.clicks - expected_clicks) * inverse_dispersion
    return precision, precision * centered_log_ctrs + gradient


def _apply_clipped_step(
    current: Effects, target: Effects, max_step: float
) -> tuple[Effects, float]:
    """Move `current` toward `target`, and return the maximum norm of the unclipped step.

    The step is clipped because Newton's method overshoots from below on a log scale.
    """
    steps = [end - start for start, end in zip(current, target, strict=True)]
    ad_step, shared_step = (step.clip(-max_step, max_step) for step in steps)
    step_norm = max(float(np.abs(step).max()) for step in steps)
    return Effects(current.ad_effects + ad_step, current.shared_effects + shared_step), step_norm
