"""Bound the number of observation rows, by unequal-probability sampling."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from policy_core.domain.observations import CLICKS, IMPRESSIONS, SAMPLING_VARIANCE, Observations
from policy_core.numeric.arrays import Floats

MAX_DESIGN_ENTRIES = 6_000_000
"""Bounds the request model's design matrix, and so the time and memory of a fit."""
MAX_ROW_COUNT = 200_000
_AD_SHARE_EXPONENT = 0.75
"""An ad's share of the sample is this power of its share of the traffic, normalised."""


def downsample_observations(
    observations: Observations, rng: Generator, max_row_count: int = MAX_ROW_COUNT
) -> Observations:
    """Keep about as many rows as a fit can afford, weighted so that every sum stays unbiased.

    A row is kept with a probability proportional to its size in clicks (Horvitz-Thompson), and
    higher for a rarely shown ad. So unclicked rows are dropped long before clicked ones.
    """
    entries_per_row = (observations.design_entry_count + 1) / (len(observations) + 1)
    row_limit = min(int(MAX_DESIGN_ENTRIES / entries_per_row), max_row_count)
    if len(observations) <= row_limit:
        return observations
    impressions, clicks = np.abs(observations.amounts[[IMPRESSIONS, CLICKS]])
    sizes = clicks + impressions * (clicks.sum() + 1) / (impressions.sum() + 1)
    ads = observations.cells.ad
    priorities = sizes * (np.bincount(ads, sizes)[ads] + 1) ** (_AD_SHARE_EXPONENT - 1)
    probabilities = _compute_inclusion_probabilities(priorities, row_limit)
    kept_rows = np.flatnonzero(rng.random(len(sizes)) < probabilities)
    sample, probabilities = observations.take_rows(kept_rows), probabilities[kept_rows]
    amounts = sample.amounts / probabilities
    amounts[SAMPLING_VARIANCE] += (1 - probabilities) * (sizes[kept_rows] / probabilities) ** 2
    return replace(sample, amounts=amounts)


def _compute_inclusion_probabilities(priorities: Floats, sample_size: int) -> Floats:
    """Return min(priorities / threshold, 1), at the threshold where they sum to `sample_size`."""
    # With the k highest rows certain, the others' sum is spread over sample_size - k rows.
    remaining_sums = np.sort(priorities).cumsum()[-sample_size:]
    threshold = (remaining_sums / np.arange(1, sample_size + 1)).min()
    return np.asarray(np.minimum(priorities / max(threshold, 1e-12), 1))
