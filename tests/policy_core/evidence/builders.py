"""Counts and histories for the evidence tests."""

from dataclasses import replace

import numpy as np

from policy_core.domain.catalog import Catalog
from policy_core.evidence.weighting import compute_evidence
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import decode_state, encode_state
from policy_core.policies.thompson import STATE_SCHEMA, ThompsonState
from tests.policy_core.builders import build_counts

CATALOG = Catalog.from_ad_count(2, 1)


def build_two_ad_counts(impressions, clicks, delays=None):
    counts = build_counts(np.c_[impressions].astype(int), np.c_[clicks].astype(int))
    return counts if delays is None else replace(counts, delays=delays.astype(int))


def compute_final_evidence(catalog, *history):
    """Weight each (now, counts) of `history` in order, serializing the state between steps."""
    states = None, None
    for now, counts in history:
        weighting = compute_evidence(PolicyInput(catalog, counts, now), *states)
        encoded = encode_state(ThompsonState(weighting.delay_state, weighting.discount_state))
        state = STATE_SCHEMA.load(decode_state(encoded))
        states = state.delay, state.discount
    return weighting.discounted
