"""Explore the request model's effects, with the same bounds as the cell model's.

A level, such as one device, earns only its share of the future clicks, so its bounds are narrower.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

from policy_core.model.request.effects import RequestSamples
from policy_core.numeric.arrays import Floats
from policy_core.policies.sortucb_plus.config import ExplorationConfig


def sample_request_effects(
    ad_bounds: Floats,  # [classes, ads], the cell model's, in log CTR
    expected_future_clicks: float,
    sample_count: int,
    rng: Generator,
    config: ExplorationConfig,
) -> RequestSamples:
    class_count, ad_count = ad_bounds.shape
    ad_variates = rng.standard_normal((sample_count, ad_count + 1), dtype=np.float32)
    class_variates = rng.standard_normal((sample_count, class_count), dtype=np.float32)
    ad_variates[0], class_variates[0] = 0, 0

    def compute_squared_bounds(coefficient: float, variances: Floats, shares: Floats) -> Floats:
        log_term = np.log1p(expected_future_clicks * shares * variances)
        return np.asarray(coefficient * variances * log_term)

    return RequestSamples(
        (config.shared_sample_scale * ad_variates).clip(0, 1),
        config.shared_sample_scale * class_variates,
        np.append(ad_bounds.min(axis=0), np.float32(0)),
        partial(compute_squared_bounds, config.ad_exploration_coefficient),
        partial(compute_squared_bounds, config.class_exploration_coefficient),
    )
