"""The posterior covariance of each ad's factors and interactions, given the shared effects."""

from typing import NamedTuple

import numpy as np

from policy_core.numeric.arrays import Floats


class InterceptPrior(NamedTuple):
    """The Gaussian prior of each ad's standardized intercept."""

    precision: Floats | float  # [ads]
    information: Floats | float  # [ads], `precision` times the mean


STANDARD_PRIOR = InterceptPrior(1.0, 0.0)


class AdTerms:
    def __init__(
        self,
        loadings: Floats,
        interaction_scale: float,
        arm_precision: Floats,
        prior_precision: Floats | float,
    ) -> None:
        self.shrinkage = 1 / (1 + interaction_scale**2 * arm_precision)  # [classes, ads]
        """The fraction of an arm's precision that remains after marginalizing its interaction."""
        self.interaction_variance = interaction_scale**2 * self.shrinkage  # [classes, ads]
        precision = arm_precision * self.shrinkage
        self.factor_root = _compute_factor_root(loadings, precision, prior_precision)
        self.whitened_loadings = np.einsum("cf,fga->gca", loadings, self.factor_root)
        self.effective_loadings = self.whitened_loadings * self.shrinkage  # [2, classes, ads]
        """The derivative of each ad effect with respect to the whitened factors."""
        self.variance: Floats = (self.effective_loadings**2).sum(axis=0) + self.interaction_variance
        """The conditional variance of each ad effect."""

    def project_factors(self, factors: Floats) -> Floats:  # [n, 2, ads] -> [n, classes, ads]
        """Convert changes in the whitened factors to changes in the ad effects."""
        loadings = self.effective_loadings.astype(np.float32)
        return np.asarray(np.einsum("kfa,fca->kca", factors, loadings))


def _compute_factor_root(
    loadings: Floats, precision: Floats, prior_precision: Floats | float
) -> Floats:  # [2, 2, ads]
    """Return R, where R R' is each ad's factor covariance: a closed-form 2x2 inverse Cholesky."""
    intercepts, slopes = loadings.T
    products = np.stack([intercepts * intercepts, intercepts * slopes, slopes * slopes])
    intercept_precision, cross_precision, slope_precision = products @ precision
    regression = cross_precision / (prior_precision + intercept_precision)
    intercept_scale = (prior_precision + intercept_precision) ** -0.5
    slope_scale = (1 + slope_precision - cross_precision * regression) ** -0.5
    zeros = np.zeros_like(intercept_scale)
    return np.array([[intercept_scale, -regression * slope_scale], [zeros, slope_scale]])
