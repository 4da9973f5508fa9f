"""Estimate the prior scales from the slot's data (empirical Bayes).

Each variance is the sum of its terms' squared estimates over their effective degrees of freedom:
MacKay's fixed-point update. Pseudo-observations at the default scale regularize it.
"""

from dataclasses import replace

import numpy as np

from policy_core.model.config import HyperparameterConfig
from policy_core.model.posterior import Posterior
from policy_core.model.state import PriorScales
from policy_core.numeric.arrays import Floats

_CHUNK_SIZE = 16
"""Directions processed at once, which bounds the size of the temporary arrays."""
_MAX_EXACT_DIRECTIONS = 110
"""With more coefficients, the induced variances are estimated from one chunk of probes."""


def narrow_ad_prior(config: HyperparameterConfig, prediction_weight: float) -> HyperparameterConfig:
    """Move the default ad intercept scale toward that of the error of a predicted CTR."""
    ratio = config.prediction_error_scale / config.ad_intercept_scale
    return replace(config, ad_intercept_scale=config.ad_intercept_scale * ratio**prediction_weight)


def build_default_scales(config: HyperparameterConfig) -> PriorScales:
    factors = np.diag([config.ad_intercept_scale, config.ad_slope_scale])
    return PriorScales(factors, config.interaction_scale, config.position_scale)


def estimate_prior_scales(posterior: Posterior, config: HyperparameterConfig) -> PriorScales:
    """Apply one fixed-point update to `posterior.prior_scales`."""
    factor_covariance, interaction_variance = _compute_induced_variances(posterior)
    return PriorScales(
        _estimate_factor_scales(posterior, factor_covariance, config),
        _estimate_interaction_scale(posterior, interaction_variance, config),
        _estimate_position_scale(posterior, config),
    )


def _compute_induced_variances(posterior: Posterior) -> tuple[Floats, float]:
    """Return the summed factor and interaction variances that the shared effects induce."""
    terms, directions = posterior.ad_terms, posterior.covariance_root
    if len(directions) > _MAX_EXACT_DIRECTIONS:  # Hutchinson's estimator, with constant probes
        probes = np.random.default_rng(0).choice([-1, 1], (_CHUNK_SIZE, len(directions)))
        directions = probes @ directions / _CHUNK_SIZE**0.5
    interaction_loadings = (terms.effective_loadings - terms.whitened_loadings).astype(np.float32)
    factor_covariance, interaction_variance = np.zeros((2, 2)), 0.0
    for start in range(0, len(directions), _CHUNK_SIZE):
        chunk = directions[start : start + _CHUNK_SIZE]
        whitened_factors, ad_shifts = posterior.compute_conditional_shifts(chunk)
        interactions = np.einsum("kfa,fca->kca", whitened_factors, interaction_loadings, order="C")
        interactions += ad_shifts
        factors = np.einsum("fga,kga->fka", terms.factor_root, whitened_factors).reshape(2, -1)
        factor_covariance += factors @ factors.T
        interaction_variance += float(np.vdot(interactions, interactions))
    return factor_covariance, interaction_variance


def _estimate_factor_scales(
    posterior: Posterior, induced_covariance: Floats, config: HyperparameterConfig
) -> Floats:  # [2, 2]
    root, current_scales = posterior.ad_terms.factor_root, posterior.prior_scales.factors
    estimates = np.einsum("fga,ga->fa", root, posterior.whitened_factors)
    default_scales = np.linalg.solve(current_scales, build_default_scales(config).factors)
    ratios, axes = np.linalg.eigh(default_scales @ default_scales.T)
    pseudo_counts = np.array(
        [_scale_pseudo_count(config.ad_pseudo_count, ratio, config) for ratio in ratios]
    )
    scatter = estimates @ estimates.T + (axes * pseudo_counts * ratios) @ axes.T
    covariance = np.einsum("fha,gha->fg", root, root) + induced_covariance
    degrees_of_freedom, eigenvectors = np.linalg.eigh(root.shape[2] * np.eye(2) - covariance)
    data_counts = (eigenvectors * degrees_of_freedom.clip(min=0)) @ eigenvectors.T
    term_counts, eigenvectors = np.linalg.eigh(data_counts + (axes * pseudo_counts) @ axes.T)
    transform = current_scales @ (eigenvectors / np.sqrt(term_counts)) @ eigenvectors.T
    scales = np.linalg.cholesky(transform @ scatter @ transform.T)
    return np.asarray(scales.clip(-config.max_scale, config.max_scale))


def _estimate_interaction_scale(
    posterior: Posterior, induced_variance: float, config: HyperparameterConfig
) -> float:
    terms, prior_variance = posterior.ad_terms, posterior.prior_scales.interaction**2
    factor_effects = (terms.whitened_loadings * posterior.whitened_factors[:, None]).sum(axis=0)
    variance = ((terms.effective_loadings - terms.whitened_loadings) ** 2).sum() + induced_variance
    scale = _update_scale(
        ((posterior.mean.ad_effects - factor_effects) ** 2).sum(),
        (1 - terms.shrinkage).sum() - variance / prior_variance,
        config.interaction_scale,
        _scale_pseudo_count(
            config.interaction_pseudo_count, config.interaction_scale**2 / prior_variance, config
        ),
    )
    return min(scale, config.max_scale)


def _estimate_position_scale(posterior: Posterior, config: HyperparameterConfig) -> float:
    mask = posterior.design.is_position_deviation
    prior_variance = posterior.prior_scales.position**2
    scale = _update_scale(
        (posterior.coefficients[mask] ** 2).sum() * prior_variance,
        mask.sum() - (posterior.covariance_root[:, mask] ** 2).sum(),
        config.position_scale,
        _scale_pseudo_count(
            config.position_pseudo_count, config.position_scale**2 / prior_variance, config
        ),
    )
    return min(scale, config.max_scale)


def _scale_pseudo_count(pseudo_count: float, ratio: float, config: HyperparameterConfig) -> float:
    """`ratio` is the default variance over the current one.

    A constant pseudo-count keeps a scale far from 0 however many thinly observed terms agree.
    """
    return pseudo_count / max(ratio, 1) if config.allows_zero_scales else pseudo_count


def _update_scale(
    sum_of_squares: float, degrees_of_freedom: float, default_scale: float, pseudo_count: float
) -> float:
    term_count = max(degrees_of_freedom, 0) + pseudo_count
    return float(((sum_of_squares + pseudo_count * default_scale**2) / term_count) ** 0.5)
