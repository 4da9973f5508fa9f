"""Control pages and imports set the starting point, and disturb nothing else."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import (
    CONTROL_GROUP,
    IMPORTED_OBSERVATIONAL_GROUP,
    IMPORTED_RANDOMIZED_GROUP,
    POLICY_GROUP,
    Cells,
    Stratum,
    encode_cell_key,
)
from policy_core.domain.counts import DELAY_EDGES, Counts
from policy_core.evidence.weighting import compute_evidence
from policy_core.model.fit import fit_counts
from policy_core.model.time_effects import compute_drift_confidence
from policy_core.planning.policy import PolicyInput
from policy_core.policies.sortucb_plus import POLICY
from policy_core.policies.sortucb_plus.config import ExplorationConfig
from policy_core.policies.sortucb_plus.exploration import compute_exploration_input
from tests.policy_core.builders import select_pages

CATALOG = Catalog.from_ad_count(2, 1)
OBSERVATIONAL_GROUPS = [CONTROL_GROUP, IMPORTED_OBSERVATIONAL_GROUP]


def build_group_counts(*rows):
    """Each row is (group_index, ad, impressions, clicks), on pages of one ad."""
    keyed_rows, decisions = [], {}
    for group_index, ad, impressions, clicks in rows:
        stratum = Stratum(group_index=group_index)
        keyed_rows.append((encode_cell_key(ad, 0, 1, 0, stratum.key), impressions, clicks))
        decisions[stratum] = decisions.get(stratum, 0) + impressions
    keys, impressions, clicks = np.array(sorted(keyed_rows), dtype=np.int64).reshape(-1, 3).T
    return Counts(Cells(keys), impressions, clicks, decisions)


def build_input(*rows, catalog=CATALOG):
    counts = build_group_counts(*(row for row in rows if row[0] <= CONTROL_GROUP))
    prior_counts = build_group_counts(*(row for row in rows if row[0] > CONTROL_GROUP))
    return PolicyInput(catalog, counts, prior_counts=prior_counts)


def select_all_pages(*rows):
    policy_input = replace(build_input(*rows), sample_count=1000)
    return select_pages(POLICY.plan(policy_input, None, np.random.default_rng(0))[0])


@pytest.mark.parametrize("group", OBSERVATIONAL_GROUPS)
def test_observational_evidence_sets_the_greedy_ad_but_excludes_no_other(group):
    pages = select_all_pages((group, 0, 10**8, 10**6), (group, 1, 10**8, 2 * 10**6))
    assert pages[0] == Page((1,))
    assert Page((0,)) in pages


@pytest.mark.parametrize("group", OBSERVATIONAL_GROUPS)
def test_randomized_evidence_overrules_any_amount_of_observational_evidence(group):
    logged = (group, 0, 10**9, 0), (group, 1, 10**9, 10**8)
    pages = select_all_pages(*logged, (POLICY_GROUP, 0, 4000, 200), (POLICY_GROUP, 1, 4000, 100))
    assert set(pages) == {Page((0,))}


def test_randomized_import_has_full_weight():
    rows = (
        (IMPORTED_RANDOMIZED_GROUP, 0, 10**6, 10_000),
        (IMPORTED_RANDOMIZED_GROUP, 1, 10**6, 11_000),
    )
    assert set(select_all_pages(*rows)) == {Page((1,))}


def test_import_from_a_high_ctr_period_does_not_favour_the_ads_that_only_it_has():
    imported = [(IMPORTED_RANDOMIZED_GROUP, ad, 10**6, 90_000 - 20_000 * ad) for ad in (0, 1)]
    policy_input = build_input(*imported, (POLICY_GROUP, 0, 10**7, 300_000))
    plan, _ = POLICY.plan(policy_input, None, np.random.default_rng(0))
    ctrs = plan.ctrs[0, 0] * plan.position_weights[0, 0, 0]
    assert ctrs == pytest.approx([0.03, 0.03 * 7 / 9], rel=0.02)


def test_drift_in_control_pages_is_not_a_time_effect_and_does_not_advance_the_phase():
    state, rng, control_clicks = None, np.random.default_rng(0), 0
    for step in range(1, 21):
        control_clicks += 1000 * (1 + step // 5 % 2)
        own_rows = [(POLICY_GROUP, ad, 4000 * step, 200 * step) for ad in (0, 1)]
        policy_input = build_input(*own_rows, (CONTROL_GROUP, 0, 10**5 * step, control_clicks))
        _, state = POLICY.plan(policy_input, state, rng)
    assert compute_drift_confidence(state.time_effects) == 0
    assert state.time_effects.period_start.round_count == state.phase.round_count == 160_000


def test_external_evidence_changes_neither_the_horizon_nor_the_pending_clicks():
    def compute_exploration(*rows):
        state = compute_evidence(build_input(), None, None).delay_state
        policy_input = replace(build_input((POLICY_GROUP, 0, 10**5, 500), *rows), now=100.0)
        counts = replace(policy_input.counts, delays=500 * (DELAY_EDGES == 16))
        weighting = compute_evidence(replace(policy_input, counts=counts), state, None)
        fit = fit_counts(CATALOG, build_group_counts((POLICY_GROUP, 0, 10**5, 500), *rows))
        return compute_exploration_input(weighting, 10**5, fit, ExplorationConfig())

    expected = compute_exploration()
    actual = compute_exploration(
        (CONTROL_GROUP, 1, 10**7, 10**6), (IMPORTED_RANDOMIZED_GROUP, 1, 10**8, 10**7)
    )
    assert actual.expected_future_clicks == pytest.approx(expected.expected_future_clicks, rel=0.01)
    assert expected.pending_clicks[0, 0] > 0
    assert actual.pending_clicks == pytest.approx(expected.pending_clicks, rel=0.02)
