"""Elimination when clicks arrive in batches, at a fixed lag, or later than any observed delay."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import Cells, Stratum, encode_cell_key
from policy_core.domain.counts import DELAY_EDGES, Counts
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import decode_state, encode_state
from policy_core.policies import POLICIES
from policy_core.policies.ucb.state import SortUcbSdState
from tests.policy_core.builders import select_pages

CTRS = np.array([0.6, 0.1, 0.1, 0.9])
BEST_AD, ACTIVATION_STEP, STEP_COUNT, ROUNDS_PER_STEP = 3, 64, 128, 800
ARRIVAL_PATTERNS = {
    "batched": lambda step: (step // 16 + 1) * 16,
    "fixed lag": lambda step: step + 15,
}

pytestmark = pytest.mark.parametrize("policy_name", ["sortucb", "sortucb-sd"])


def plan_step(policy_name, state, now, impressions, clicks, delays):
    """Plan single-ad pages and round-trip the state. Ads 2 and 3 start at ACTIVATION_STEP."""
    layouts = tuple(Page((ad,), 1) for ad in range(4)) if policy_name == "sortucb-sd" else None
    active = np.array([True, True, now >= ACTIVATION_STEP, now >= ACTIVATION_STEP])
    catalog = replace(Catalog.from_ad_count(4, 1), active=active, layouts=layouts)
    cells = Cells(encode_cell_key(np.arange(4), int(bool(layouts)), 1, 0, Stratum().key))
    decisions = {Stratum(): int(impressions.sum())}
    counts = Counts(cells, impressions, clicks, decisions, delays.astype(int))
    policy, policy_input = (
        POLICIES[policy_name],
        PolicyInput(catalog, counts, now, 8, ROUNDS_PER_STEP),
    )
    plan, state = policy.plan(policy_input, state, np.random.default_rng(now))
    return plan, policy.load_state(decode_state(encode_state(state)))


def is_best_ad_eliminated(state):
    if isinstance(state, SortUcbSdState):
        return BEST_AD not in state.elimination.dominator_indices
    return BEST_AD in state.elimination.eliminated_ads


@pytest.mark.parametrize("arrival_pattern", ARRIVAL_PATTERNS)
@pytest.mark.parametrize("reset_step", [None, ACTIVATION_STEP + 8], ids=["no reset", "state reset"])
def test_best_ad_is_never_eliminated(policy_name, arrival_pattern, reset_step):
    impressions = np.zeros((STEP_COUNT, 4), dtype=int)
    arrival_steps = ARRIVAL_PATTERNS[arrival_pattern](np.arange(STEP_COUNT))
    delay_buckets, state = DELAY_EDGES.searchsorted(arrival_steps - range(STEP_COUNT)), None
    for now in range(STEP_COUNT):
        clicks = (impressions * CTRS * (arrival_steps <= now)[:, None]).astype(int)
        delays = np.bincount(delay_buckets, clicks.sum(axis=1), len(DELAY_EDGES))
        state = None if now == reset_step else state
        totals = impressions.sum(axis=0), clicks.sum(axis=0)
        plan, state = plan_step(policy_name, state, now, *totals, delays)
        assert now < ACTIVATION_STEP or not is_best_ad_eliminated(state)
        served_ads = [page.ads[0] for page in select_pages(plan)]
        np.add.at(impressions[now], served_ads, ROUNDS_PER_STEP // 8)


def test_elimination_is_reverted_when_late_clicks_violate_an_upper_bound(policy_name):
    impressions, delays = np.full(4, 5000), np.eye(len(DELAY_EDGES))[4] * 4000
    clicks = (impressions * CTRS).astype(int)
    early_clicks, state = clicks * (np.arange(4) != BEST_AD), None
    for now in range(ACTIVATION_STEP - 2, ACTIVATION_STEP + 20):
        _, state = plan_step(policy_name, state, now, impressions, early_clicks, delays)
    assert is_best_ad_eliminated(state)
    _, state = plan_step(policy_name, state, ACTIVATION_STEP + 20, impressions, clicks, 2 * delays)
    assert not is_best_ad_eliminated(state)
