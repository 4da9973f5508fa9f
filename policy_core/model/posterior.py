"""The exact posterior of the model when each cell's log CTR is observed with Gaussian noise.

    ad_effect[class, ad] = loadings[class] . factors[ad] + interaction[class, ad]

The factors are an ad's intercept, which sets the shared ranking, and its slope over log size. The
interactions let the data override that ranking. Interactions are marginalized per class, then
factors per ad (Schur complements), which leaves one small dense system in the coefficients.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.model.ad_terms import STANDARD_PRIOR, AdTerms, InterceptPrior
from policy_core.model.design_index import DesignIndex
from policy_core.model.state import PriorScales
from policy_core.numeric.arrays import Floats, Ints, sum_by_bin


class Effects(NamedTuple):
    """Values of the model's effects, or changes in them. Samples add a leading axis."""

    ad_effects: Floats  # [classes, ads]
    shared_effects: Floats  # [shared effects]


class Posterior:
    """Coefficients and factors are scaled so that their prior is the standard normal."""

    def __init__(
        self,
        index: DesignIndex,
        scales: PriorScales,
        precision: Floats,  # [cells]
        information: Floats,  # [cells], `precision` times the observed log CTR
        intercept_prior: InterceptPrior = STANDARD_PRIOR,
    ) -> None:
        self.design = design = index.design
        self.prior_scales, self._intercept_prior = scales, intercept_prior
        self.matrix = design.matrix * np.where(design.is_position_deviation, scales.position, 1.0)
        self._class_matrices = self.matrix[design.class_effect_indices]
        self.loadings = design.class_features @ scales.factors  # [classes, 2]
        self.arm_precision = index.sum_by_arm(precision)  # [classes, ads]
        self.ad_terms = terms = self._build_ad_terms(self.arm_precision)
        cross_precision, class_precision = _sum_precisions(index, precision)
        stacked_matrix = self._class_matrices.reshape(-1, self.matrix.shape[1])

        # Marginalize the interactions.
        self._interaction_coupling = cross_precision * terms.interaction_variance[:, None]
        class_precision -= self._interaction_coupling @ cross_precision.mT
        weighted_matrix = (class_precision @ self._class_matrices).reshape(stacked_matrix.shape)
        coefficient_precision = stacked_matrix.T @ weighted_matrix + np.eye(self.matrix.shape[1])

        # Marginalize the factors.
        self._factor_coupling = np.stack(  # [2, coefficients, ads]
            [
                stacked_matrix.T @ (cross_precision * loadings[:, None]).reshape(-1, index.ad_count)
                for loadings in terms.effective_loadings
            ]
        )
        coefficient_precision -= sum(coupling @ coupling.T for coupling in self._factor_coupling)
        self.covariance_root = np.linalg.inv(np.linalg.cholesky(coefficient_precision))
        """R, where R' R is the covariance of the coefficients."""

        arm_information = index.sum_by_arm(information)
        _, unadjusted_effects = self._solve_ad_effects(arm_information)
        residuals = information - precision * unadjusted_effects.ravel()[index.arm_indices]
        shared_information = np.bincount(
            index.effect_indices.ravel(), np.append(residuals, residuals), len(self.matrix)
        )
        root = self.covariance_root
        self.coefficients = root.T @ (root @ (shared_information @ self.matrix))
        shared_effects = self.matrix @ self.coefficients
        arm_information -= np.vecmat(shared_effects[design.class_effect_indices], cross_precision)
        self.whitened_factors, ad_effects = self._solve_ad_effects(arm_information)
        self.mean = Effects(ad_effects, shared_effects)

    def _build_ad_terms(self, arm_precision: Floats) -> AdTerms:
        interaction_scale, prior = self.prior_scales.interaction, self._intercept_prior
        return AdTerms(self.loadings, interaction_scale, arm_precision, prior.precision)

    def _solve_ad_effects(self, arm_information: Floats) -> tuple[Floats, Floats]:
        """Return the conditional means of the whitened factors and of the ad effects."""
        terms = self.ad_terms
        factors = (terms.effective_loadings * arm_information).sum(axis=1)  # [2, ads]
        factors += terms.factor_root[0] * self._intercept_prior.information
        ad_effects = (terms.effective_loadings * factors[:, None]).sum(axis=0)
        return factors, ad_effects + terms.interaction_variance * arm_information

    def predict_ad_variance(self, added_precision: Floats) -> Floats:  # [classes, ads]
        """Return `ad_terms.variance` after each arm gains `added_precision`."""
        return self._build_ad_terms(self.arm_precision + added_precision).variance

    def compute_conditional_shifts(self, coefficient_shifts: Floats) -> tuple[Floats, Floats]:
        """Return the shifts of the whitened factors and the ad effects, given the coefficients'.

        [n, coefficients] -> [n, 2, ads], [n, classes, ads]. The second omits the factors' part.
        """
        shifts = -coefficient_shifts.astype(np.float32)
        factor_shifts = shifts @ self._factor_coupling.astype(np.float32)
        class_shifts = shifts @ self._class_matrices.mT.astype(np.float32)
        ad_shifts = class_shifts @ self._interaction_coupling.astype(np.float32)
        return factor_shifts.swapaxes(0, 1), ad_shifts.swapaxes(0, 1)

    def compute_arm_contrasts(self, class_indices: Ints | int, ad_indices: Ints) -> Floats:
        """Return d(conditional mean of ad effect) / d(coefficient): [arms, coefficients]."""
        loadings = self.ad_terms.effective_loadings[:, None, class_indices, ad_indices]
        factor_part = (self._factor_coupling[:, :, ad_indices] * loadings).sum(axis=0)
        coupling = self._interaction_coupling[class_indices, :, ad_indices]
        return -np.asarray(factor_part.T + np.vecmat(coupling, self._class_matrices[class_indices]))

    def compute_contrast_variance(self, contrasts: Floats) -> Floats:  # [n, coefficients] -> [n]
        return np.asarray(((contrasts @ self.covariance_root.T) ** 2).sum(axis=1))

    def compute_shared_variance(self, weights: Floats) -> Floats:  # [shared effects, n] -> [n]
        """Return the variance of each linear combination of the shared effects."""
        return self.compute_contrast_variance(weights.T @ self.matrix)

    def compute_arm_variance(self, class_index: int, ads: Ints, effect_weights: Floats) -> Floats:
        """Return the variance of each ad's effect plus `effect_weights` . the shared effects."""
        contrasts = self.compute_arm_contrasts(class_index, ads) + effect_weights @ self.matrix
        own_variance = self.ad_terms.variance[class_index, ads]
        return np.asarray(self.compute_contrast_variance(contrasts) + own_variance)

    def sample_shared_deviations(self, sample_count: int, rng: Generator) -> Effects:
        """Sample the shared effects about their mean, with the shifts induced in the ad effects.

        They are correlated: an ad that was always first is confounded with that position's effect.
        """
        noise = rng.standard_normal((sample_count, len(self.covariance_root)))
        coefficients = noise @ self.covariance_root
        factor_shifts, ad_shifts = self.compute_conditional_shifts(coefficients)
        ad_effects = np.add(self.ad_terms.project_factors(factor_shifts), ad_shifts, order="C")
        return Effects(ad_effects, coefficients @ self.matrix.T)

    def sample_ad_deviations(self, sample_count: int, rng: Generator) -> Floats:
        """Sample the ad effects about their conditional mean: [samples, classes, ads].

        Their sum with `sample_shared_deviations` is a sample of the joint posterior.
        """
        shape = (sample_count, *self.arm_precision.shape)
        deviations: Floats = rng.standard_normal(shape, dtype=np.float32)
        deviations *= np.sqrt(self.ad_terms.interaction_variance, dtype=np.float32)
        factors = rng.standard_normal((sample_count, *self.whitened_factors.shape), np.float32)
        deviations += self.ad_terms.project_factors(factors)
        return deviations


def _sum_precisions(index: DesignIndex, precision: Floats) -> tuple[Floats, Floats]:
    """Return each class's precision between its effects and its ads, and among its effects.

    The shapes are [classes, class effects, ads] and [classes, class effects, class effects].
    """
    class_count, width = index.design.class_effect_indices.shape
    rows = index.class_indices * width + index.class_columns  # [2, cells]
    bins = (rows * index.ad_count + index.ad_indices).ravel()
    cross = sum_by_bin(bins, np.append(precision, precision), (class_count, width * index.ad_count))
    bins = rows[0] * width + index.class_columns[1]
    pairs = sum_by_bin(bins, precision, (class_count, width * width)).reshape(-1, width, width)
    pairs = pairs + pairs.mT
    return cross.reshape(class_count, width, -1), pairs + pairs.sum(axis=2)[:, None] * np.eye(width)
