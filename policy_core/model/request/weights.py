"""How much each observation row counts in the request model's likelihood."""

import numpy as np

from policy_core.domain.counts import DELAY_EDGES
from policy_core.domain.observations import Observations
from policy_core.model.request.config import RequestModelConfig
from policy_core.numeric.arrays import Floats, Ints

_MIN_MATURITY = 0.05


def compute_maturities(observations: Observations, delays: Ints | None) -> Floats | float:
    """Return the probability that a click has arrived, at each row's mean age."""
    if delays is None or not delays[1:].any():
        return 1.0
    ages = observations.time - observations.mean_times
    return np.interp(ages, DELAY_EDGES, delays.cumsum() / delays.sum()).clip(min=_MIN_MATURITY)


def compute_row_weights(
    observations: Observations, ad_indices: Ints, config: RequestModelConfig
) -> Floats:  # [rows]
    """Discount each ad's rows by their overdispersion from sampling, and cap observational rows."""
    clicks, impressions = observations.clicks, observations.impressions
    sizes = (clicks + impressions * (clicks.sum() + 1) / (impressions.sum() + 1)) / 2  # in clicks
    added_variances = np.bincount(ad_indices, observations.sampling_variances)
    weights = 1 / (1 + added_variances / (np.bincount(ad_indices, sizes) + 1))[ad_indices]
    is_observational = observations.cells.observational
    totals = np.bincount(ad_indices, sizes * weights * is_observational)
    caps = config.max_observational_clicks / np.maximum(totals, config.max_observational_clicks)
    return np.where(is_observational, weights * caps[ad_indices], weights)
