"""Exponential discounting, prior counts, and the invariants of weighted evidence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy_core.domain.cells import Cells
from policy_core.domain.counts import DELAY_EDGES, EMPTY_COUNTS, Counts
from policy_core.evidence.weighting import compute_evidence
from policy_core.planning.policy import PolicyInput
from tests.policy_core.evidence.builders import CATALOG, build_two_ad_counts, compute_final_evidence

DISCOUNTED_CATALOG = replace(CATALOG, half_life=100.0)
CELL_KEYS = build_two_ad_counts([0, 0], [0, 0]).cells.keys


@pytest.mark.parametrize("update_count", [1, 7, 500])
def test_evidence_halves_every_half_life_at_any_update_frequency(update_count):
    counts = build_two_ad_counts([8000, 800], [80, 8])
    updates = [(now, counts) for now in np.linspace(2, 202, update_count + 1)]
    evidence = compute_final_evidence(DISCOUNTED_CATALOG, (0, counts), *updates)
    assert evidence.impressions == pytest.approx([2000, 200], rel=0.02)
    assert evidence.clicks == pytest.approx([20, 2], rel=0.02)


def test_counts_between_updates_are_discounted_as_uniform_arrivals():
    counts = build_two_ad_counts([10_000, 0], [0, 0])
    evidence = compute_final_evidence(DISCOUNTED_CATALOG, (0, EMPTY_COUNTS), (10_000, counts))
    assert evidence.impressions[0] == pytest.approx(100 / np.log(2))


def test_decreased_counts_preserve_ctr():
    original = build_two_ad_counts([8000, 800], [80, 8])
    decreased = build_two_ad_counts([800, 800], [8, 8])
    history = (0, original), (200, original), (200, decreased)
    evidence = compute_final_evidence(DISCOUNTED_CATALOG, *history)
    assert evidence.clicks / evidence.impressions == pytest.approx([0.01, 0.01])
    assert evidence.impressions[0] == pytest.approx(evidence.impressions[1])


def test_prior_counts_are_added_by_key_and_are_never_pending():
    prior_counts = build_two_ad_counts([1000, 2000], [10, 20])
    delays = np.eye(len(DELAY_EDGES), dtype=int)[14] * 5
    counts = Counts(Cells(CELL_KEYS[1:]), np.array([500]), np.array([5]), {}, delays)
    state = compute_evidence(PolicyInput(CATALOG, EMPTY_COUNTS), None, None).delay_state
    policy_input = PolicyInput(CATALOG, counts, 10, prior_counts=prior_counts)
    weighting = compute_evidence(policy_input, state, None)
    assert weighting.discounted.impressions.tolist() == [1000, 2005]
    assert weighting.discounted.clicks.tolist() == [10, 25]
    assert weighting.pending_impressions.tolist() == [0, 495]


@given(st.lists(st.tuples(st.floats(0, 1e7), st.integers(0, 2**32)), min_size=1, max_size=8))
def test_evidence_is_bounded_by_counts_for_arbitrary_times_and_counts(steps):
    states = None, None
    for now, seed in steps:
        rng = np.random.default_rng(seed)
        keys = CELL_KEYS[rng.random(2) < 0.8]
        impressions = rng.integers(0, 10 ** rng.integers(1, 12), len(keys))
        delays = rng.integers(0, 9, len(DELAY_EDGES)) * (rng.random(len(DELAY_EDGES)) < 0.1)
        counts = Counts(Cells(keys), impressions, rng.integers(0, impressions + 1), {}, delays)
        weighting = compute_evidence(PolicyInput(DISCOUNTED_CATALOG, counts, now), *states)
        evidence, states = weighting.discounted, (weighting.delay_state, weighting.discount_state)
        assert ((evidence.clicks >= 0) & (evidence.clicks <= evidence.impressions)).all()
        assert (evidence.impressions <= impressions * (1 + 1e-6)).all()
