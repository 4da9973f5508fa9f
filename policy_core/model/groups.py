"""Pool the intercepts of the ads in one group, such as one advertiser's.

A standardized intercept is a group term of variance rho plus an own term of variance 1 - rho. Each
ad's prior is the prediction from the other ads of its group. rho is learned, so groups that say
nothing about the CTR have almost no effect.
"""

import numpy as np

from policy_core.domain.catalog import NO_GROUP
from policy_core.model.ad_terms import InterceptPrior
from policy_core.model.posterior import Posterior
from policy_core.numeric.arrays import Floats, Ints

_CORRELATIONS = np.linspace(0, 0.9, 10)
"""The values of rho, equally likely in the prior. Below 1, an ad keeps a variance of its own."""


def compute_group_prior(ungrouped: Posterior, groups: Ints) -> InterceptPrior:
    """Return each ad's prior, given the posterior that ignores `groups` [ads]."""
    root, ads = ungrouped.ad_terms.factor_root[0], np.flatnonzero(groups != NO_GROUP)
    variances = (root * root).sum(axis=0)[ads]
    precision = (1 / variances - 1).clip(min=0)  # of each ad's own data
    information = (root * ungrouped.whitened_factors).sum(axis=0)[ads] / variances
    group_indices = np.unique(groups[ads], return_inverse=True)[1]

    log_likelihoods = np.array(
        [
            _compute_log_likelihood(precision, information, group_indices, correlation)
            for correlation in _CORRELATIONS
        ]
    )
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    correlation = float(np.average(_CORRELATIONS, weights=weights))

    attenuation = 1 / (1 + (1 - correlation) * precision)
    other_precision, other_information = (
        np.bincount(group_indices, values)[group_indices] - values
        for values in (attenuation * precision, attenuation * information)
    )
    group_variance = correlation / (1 + correlation * other_precision)
    prior_precision, prior_information = np.ones(root.shape[1]), np.zeros(root.shape[1])
    prior_precision[ads] = 1 / (1 - correlation + group_variance)
    prior_information[ads] = prior_precision[ads] * group_variance * other_information
    return InterceptPrior(prior_precision, prior_information)


def _compute_log_likelihood(
    precision: Floats, information: Floats, group_indices: Ints, correlation: float
) -> float:
    """Integrate out the own terms, then the group terms. A constant is omitted."""
    attenuation = 1 / (1 + (1 - correlation) * precision)
    group_precision = np.bincount(group_indices, attenuation * precision)
    group_information = np.bincount(group_indices, attenuation * information)
    own_part = _integrate_gaussian(precision, information, 1 - correlation)
    return own_part + _integrate_gaussian(group_precision, group_information, correlation)


def _integrate_gaussian(precision: Floats, information: Floats, prior_variance: float) -> float:
    ratios = 1 + prior_variance * precision
    return float((prior_variance * information**2 / ratios - np.log(ratios)).sum() / 2)
