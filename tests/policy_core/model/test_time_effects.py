"""Separation of shared CTR drift from ad effects."""

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog
from policy_core.evidence.weighting import compute_evidence
from policy_core.model.config import TimeEffectConfig
from policy_core.model.fit import fit_model
from policy_core.model.time_effects import (
    close_period,
    correct_for_time_effects,
    create_time_effect_state,
)
from policy_core.planning.policy import PolicyInput
from tests.policy_core.builders import build_counts

CATALOG, CONFIG = Catalog.from_ad_count(2, 1), TimeEffectConfig()


def compute_impression_weights(multipliers_by_period):
    """Return two ads' impression weights, after periods whose CTRs are these multiples of 5%.

    An ad is not served in a period where its multiplier is 0.
    """
    rng, state = np.random.default_rng(0), None
    impressions, clicks = np.zeros((2, 2, 1), dtype=int)
    for multipliers in np.array(multipliers_by_period)[:, :, None]:
        period_impressions = np.where(multipliers > 0, 4000, 0)
        impressions = impressions + period_impressions
        clicks = clicks + rng.binomial(period_impressions, 0.05 * multipliers)
        counts = build_counts(impressions, clicks)
        weighting = compute_evidence(PolicyInput(CATALOG, counts), None, None)
        state = state or create_time_effect_state(weighting.undiscounted, counts)
        fit, _ = fit_model(correct_for_time_effects(weighting, state, CONFIG), CATALOG, None)
        state = close_period(state, weighting, counts, fit.predict_cell_ctrs(), 0.0, CONFIG)
    return correct_for_time_effects(weighting, state, CONFIG).impressions / counts.impressions


def test_stationary_traffic_is_not_reweighted():
    assert compute_impression_weights([(1, 1)] * 20).tolist() == [1, 1]


def test_ad_served_only_in_low_ctr_periods_is_corrected():
    weights = compute_impression_weights([(0.7, 0.7)] * 8 + [(1.3, 0)] * 16)
    assert weights[0] / weights[1] == pytest.approx(1.1 / 0.7, rel=0.1)


def test_ctr_drop_of_one_ad_is_not_attributed_to_time():
    weights = compute_impression_weights([(1, 1)] * 12 + [(0.25, 1)] * 12)
    assert weights == pytest.approx([1, 1], abs=0.08)
