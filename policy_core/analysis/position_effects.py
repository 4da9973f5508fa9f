"""The effect of each position of a class, relative to the first."""

import numpy as np

from policy_core.model.prediction import ModelFit
from policy_core.numeric.arrays import Floats


def estimate_position_effects(
    fit: ModelFit, class_index: int
) -> tuple[Floats, Floats]:  # 2 of [positions]
    """Return the posterior means and variances, in log CTR."""
    indices = fit.design_index.design.position_effect_indices[class_index, : fit.catalog.max_size]
    indices, effects = np.unique(indices), fit.mean.shared_effects
    contrasts = np.zeros((len(effects), len(indices)))
    contrasts[indices, range(len(indices))] = 1
    contrasts[indices[0]] -= 1
    return effects @ contrasts, fit.posterior.compute_shared_variance(contrasts)
