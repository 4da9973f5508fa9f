"""The cell model, given the request model's multipliers and its predicted CTRs."""

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog
from policy_core.domain.cells import Cells, Segment, Stratum, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.domain.request import Request
from policy_core.domain.request_features import build_request_observations
from policy_core.model.joint_fit import fit_counts_with_observations
from policy_core.planning.policy import PolicyInput
from policy_core.policies.sortucb_plus import POLICY

STRATUM = Stratum.from_segment(Segment(restricted=True))


def build_history(requests, ads, impressions, ctrs):
    """Return counts and observations in which `requests[i]` was served `ads[i]` alone."""
    row_keys = encode_cell_key(np.array(ads), 0, 1, 0, STRATUM.key)
    impressions = np.full(len(ads), impressions)
    clicks = np.round(impressions * np.array(ctrs)).astype(int)
    observations = build_request_observations(
        requests, np.arange(len(ads)), row_keys, impressions, clicks, 0.0
    )
    keys, indices = np.unique(row_keys, return_inverse=True)
    totals = (np.bincount(indices, column).astype(int) for column in (impressions, clicks))
    return Counts(Cells(keys), *totals, {STRATUM: int(impressions.sum())}), observations


def test_ad_that_is_eligible_only_for_a_high_ctr_audience_is_not_overestimated():
    targeted, other = Request(candidates=(0, 1)), Request(candidates=(0,))
    history = build_history([targeted, targeted, other], [0, 1, 0], 10**5, [0.15, 0.12, 0.05])
    fit = fit_counts_with_observations(Catalog.from_ad_count(2, 1), *history)
    ctrs = fit.cell_fit.predict_cell_ctrs()
    assert ctrs[1] / ctrs[0] == pytest.approx(0.8, rel=0.05)
    assert ctrs * fit.exposure_multipliers == pytest.approx([0.1, 0.12], rel=0.02)


def compute_ad_scale(impressions, ctrs):
    """Return the policy's prior scale after two equal ads were each predicted at 2% and at 8%."""
    requests = [Request(candidates=(0, 1), predicted_ctrs=(ctr, ctr)) for ctr in (0.02, 0.08)]
    counts, observations = build_history(requests * 2, [0, 0, 1, 1], impressions, ctrs * 2)
    policy_input = PolicyInput(Catalog.from_ad_count(2, 1), counts, observations=observations)
    _, state = POLICY.plan(policy_input, None, np.random.default_rng(0))
    return state.fit.prior_scales.factors[0, 0]


@pytest.mark.parametrize("impressions", [1, 10**4])
def test_ad_prior_is_narrow_while_predictions_are_unrefuted(impressions):
    assert compute_ad_scale(impressions, [0.02, 0.08]) < 0.35


def test_ad_prior_is_wide_when_predictions_are_noise():
    assert compute_ad_scale(10**4, [0.05, 0.05]) > 0.75
