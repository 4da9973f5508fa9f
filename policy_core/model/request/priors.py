"""Learn the request model's prior scales by MacKay's fixed point (empirical Bayes).

A scale becomes the root of its coefficients' sum of squares over the number of them that the data
determine. An irrelevant feature's scale falls to about 0, and then costs no exploration.
"""

from math import log, sqrt

import numpy as np
lazy from scipy import sparse

from policy_core.model.request.config import ScalePrior
from policy_core.model.request.design import Block
from policy_core.model.request.state import BlockFit, EligibilityFit
from policy_core.numeric.arrays import Floats, Ints

_MAIN_EFFECT_PRECISION = 2.0
"""The prior precision of the main effect that a block's coefficients deviate from."""
_MAX_ELIGIBILITY_VARIANCE = 1.0


def update_block(
    block: Block, means: Floats, precisions: Floats, row_precisions: Floats, scale: float
) -> BlockFit:
    """Summarise `block`, given its `means` and the data's `precisions`, both [levels, columns].

    A level can be told apart from its column's main effect only as far as the other levels
    determine that effect. The formulas are exact for one such nested classification.
    """
    covariate_means: Floats = np.zeros(0)
    if block.kind == "size_slope":
        covariate_means, precisions = _centre_covariates(block, precisions, row_precisions)
    prior_variance = scale**2
    marginal = precisions / (1 + precisions * prior_variance)
    from_other_levels = marginal.sum(axis=0) - marginal + _MAIN_EFFECT_PRECISION
    effective = precisions * from_other_levels / (precisions + from_other_levels)
    variances = 1 / (precisions + 1 / (prior_variance + 1 / from_other_levels))
    variances -= 1 / (precisions.sum(axis=0) + _MAIN_EFFECT_PRECISION)
    ratios = effective * prior_variance
    determined_count = float((ratios / (1 + ratios)).sum())
    level_precisions = precisions.sum(axis=1)
    return BlockFit(
        block.kind,
        block.term,
        block.levels.keys,
        block.columns.keys,
        means,
        variances.clip(min=0),
        level_precisions / (level_precisions.sum() + 1e-9),
        covariate_means,
        scale=_update_scale(float(np.vdot(means, means)), determined_count, block.prior),
        log_bayes_factor=_compute_log_bayes_factor(means, precisions, prior_variance),
    )


def update_eligibility(
    fit: EligibilityFit,
    weights: Floats,  # [listed ads]
    listed_ads: sparse.csr_array,  # [rows, listed ads]
    row_precisions: Floats,  # [rows]
    ad_indices: Ints,  # [rows]
    prior: ScalePrior,
) -> EligibilityFit:
    """Learn a sparse prior: one common scale, and a wider one for each significant weight.

    Only a comparison within one shown ad measures a weight, so its precision is summed by ad.
    """
    row_offsets = np.arange(len(ad_indices) + 1)
    by_ad = (sparse.csc_array((row_precisions, ad_indices, row_offsets)) @ listed_ads).tocoo()
    ad_precisions = np.bincount(ad_indices, row_precisions) + _MAIN_EFFECT_PRECISION
    within_ad = np.abs(by_ad.data) * (1 - np.abs(by_ad.data) / ad_precisions[by_ad.row])
    precisions = np.bincount(by_ad.col, within_ad, len(weights)) + 1e-6
    determined = precisions * fit.prior_variances / (1 + precisions * fit.prior_variances)
    threshold = 2 * log(len(weights)) + 2  # for z^2: the universal threshold, and a margin
    excess = (weights / determined) ** 2 - threshold / precisions
    is_common = excess <= 0
    squares, determined_count = (weights[is_common] ** 2).sum(), determined[is_common].sum()
    scale = _update_scale(float(squares), float(determined_count), prior)
    prior_variances = scale**2 + excess.clip(0, _MAX_ELIGIBILITY_VARIANCE)
    return EligibilityFit(fit.ads, weights, prior_variances, fit.eligibility_rates, scale)


def _centre_covariates(
    block: Block, precisions: Floats, row_precisions: Floats
) -> tuple[Floats, Floats]:
    """Return each level's mean covariate, and the precision of its slope given a free intercept.

    A level that is always served one size says nothing about its slope, however many its clicks.
    """
    levels, level_count = block.levels.indices + 1, block.shape[0] + 1  # bin 0 is the pooled rows
    totals = np.bincount(levels, row_precisions, level_count)[1:] + _MAIN_EFFECT_PRECISION
    means = np.bincount(levels, row_precisions * block.covariates, level_count)[1:] / totals
    return means, (precisions - (totals * means**2)[:, None]).clip(min=0)


def _compute_log_bayes_factor(means: Floats, precisions: Floats, prior_variance: float) -> float:
    """Compare the marginal likelihoods at `prior_variance` and at 0, with free main effects."""
    inflations = 1 + precisions * prior_variance
    pooled_precisions = precisions.sum(axis=0) + _MAIN_EFFECT_PRECISION
    main_precisions = (precisions / inflations).sum(axis=0) + _MAIN_EFFECT_PRECISION
    chi_square = np.vdot(means * inflations, means) / prior_variance
    chi_square -= ((means * precisions).sum(axis=0) ** 2 / pooled_precisions).sum()
    penalty = np.log(inflations).sum() + np.log(main_precisions / pooled_precisions).sum()
    return float(chi_square - penalty) / 2


def _update_scale(sum_of_squares: float, determined_count: float, prior: ScalePrior) -> float:
    prior_squares = prior.pseudo_count * prior.scale**2
    return sqrt((sum_of_squares + prior_squares) / (determined_count + prior.pseudo_count))
