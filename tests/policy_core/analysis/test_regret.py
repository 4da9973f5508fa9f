"""Estimated regret on noiseless counts, for which the exact value is known."""

from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy_core.analysis.regret import analyze_slot, update_regret
from policy_core.analysis.sampled_regret import SampledDecision, StratumSample, list_stale_strata
from policy_core.analysis.state import RegretState
from policy_core.domain.ad_numbering import AdNumbering
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import CONTROL_GROUP, Cells, Segment, Stratum, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.domain.request import Request
from policy_core.planning.state import decode_state, encode_state
from tests.policy_core.builders import (
    build_expected_counts,
    catalogs,
    enumerate_feasible_pages,
    requests,
)

CTRS = [[0.3, 0.24], [0.2, 0.16], [0.6, 0.48]]  # [ads, sizes]
TWO_ADS, THREE_ADS = Catalog.from_ad_count(2, 2), Catalog.from_ad_count(3, 2)
BATCH_SIZE = 10**6
DEFAULT = Stratum()
SINGLE_AD = Stratum.from_segment(Segment(max_size=1))
RESTRICTED = Stratum.from_segment(Segment(restricted=True))
INITIAL_BATCHES = [((0, 1), DEFAULT), ((1, 0), DEFAULT), ((0,), DEFAULT), ((1,), DEFAULT)]
"""The pair has a reward of 0.4, so the single-ad pages have a regret of 0.1 and 0.2."""


def build_batch_counts(batches):
    """Return noiseless counts for BATCH_SIZE decisions of each (ads, stratum) in `batches`."""
    impressions, clicks, decisions = Counter(), Counter(), Counter()
    for ads, stratum in batches:
        decisions[stratum] += BATCH_SIZE
        for position, ad in enumerate(ads):
            key = encode_cell_key(ad, 0, len(ads), position, stratum.key)
            impressions[key] += BATCH_SIZE
            clicks[key] += round(BATCH_SIZE * CTRS[ad][len(ads) - 1])
    keys = sorted(impressions)
    columns = (np.array([column[key] for key in keys]) for column in (impressions, clicks))
    return Counts(Cells(np.array(keys)), *columns, decisions)


def round_trip_state(state):
    return msgspec.convert(decode_state(encode_state(state)), RegretState)


def estimate_regret(*updates):
    """Apply each (catalog, batches, *sample), and return the regret in units of BATCH_SIZE."""
    state = None
    for catalog, batches, *sample in updates:
        state = round_trip_state(update_regret(catalog, build_batch_counts(batches), state, sample))
    return pytest.approx(state.total_regret / BATCH_SIZE, abs=0.01)


def test_regret_is_the_gap_to_the_optimal_page_for_any_update_frequency():
    assert estimate_regret((TWO_ADS, INITIAL_BATCHES)) == 0.3
    assert estimate_regret(*((TWO_ADS, INITIAL_BATCHES[:stop]) for stop in (1, 3, 4, 4))) == 0.3


def test_regret_includes_values_and_costs():
    catalog = replace(TWO_ADS, values=np.array([1.0, 3.0]), cost_per_ad=0.2)
    assert estimate_regret((catalog, INITIAL_BATCHES)) == 2 * (0.4 - 0.32) + (0.4 - 0.1)


def test_single_ad_request_is_compared_with_the_best_single_ad_page():
    batches = [*INITIAL_BATCHES, ((0,), SINGLE_AD), ((1,), SINGLE_AD)]
    assert estimate_regret((TWO_ADS, batches)) == 0.3 + 0.1


def test_new_ad_affects_regret_only_after_it_is_added():
    batches = [*INITIAL_BATCHES, ((2, 0), DEFAULT), ((2,), DEFAULT), ((0, 1), DEFAULT)]
    updates = (TWO_ADS, INITIAL_BATCHES[:2]), (THREE_ADS, INITIAL_BATCHES), (THREE_ADS, batches)
    assert estimate_regret(*updates) == 0.3 + 0.12 + 0.32


def test_pausing_an_ad_keeps_earlier_regret_and_adds_none():
    catalog = replace(TWO_ADS, active=np.array([False, True]))
    batches = [*INITIAL_BATCHES, ((1,), DEFAULT)]
    updates = (TWO_ADS, INITIAL_BATCHES), (catalog, INITIAL_BATCHES), (catalog, batches)
    assert estimate_regret(*updates) == 0.3


def sample_stratum(*decisions):
    return StratumSample(0, BATCH_SIZE, [SampledDecision(*fields) for fields in decisions])


@pytest.mark.parametrize(
    ("decision", "expected_gap"),
    [
        ((Request(exclude=(0,)), Page((1,))), 0),
        ((Request(candidates=(0, 1)), Page((1,))), 0.2),
        ((Request(max_size=1, candidates=(0, 1), values=(None, 3.0)), Page((0,))), 0.3),
        ((Request(max_size=1, pinned=(1,)), Page((1,))), 0),
        ((Request(candidates=(0, 1)), None), 0),
    ],
)
def test_sampled_regret_follows_the_request(decision, expected_gap):
    update = TWO_ADS, INITIAL_BATCHES, sample_stratum(decision)
    assert estimate_regret(update, update) == 0.3 + expected_gap


def test_sampled_regret_includes_the_holdout_share_of_a_random_page():
    decision = Request(max_size=1, candidates=(0, 1)), Page((0,)), 0.5
    assert estimate_regret((TWO_ADS, INITIAL_BATCHES, sample_stratum(*[decision] * 400))) == 0.325


def test_pruned_stratum_keeps_its_regret():
    sample = sample_stratum((Request(candidates=(0, 1)), Page((1,))))
    updates = [(TWO_ADS, INITIAL_BATCHES, stratum) for stratum in (sample, sample_stratum())]
    assert estimate_regret(*updates) == 0.5


def test_stratum_is_sampled_again_when_it_or_the_click_count_grows():
    counts = build_batch_counts(INITIAL_BATCHES)
    ranges, click_count = list_stale_strata(None, 1500, 0), counts.clicks.sum()
    assert ranges == [(0, 400), (400, 1200), (1200, 1500)]
    state = update_regret(TWO_ADS, counts, None, [StratumSample(*span, []) for span in ranges])
    assert list_stale_strata(state, 1600, click_count) == [(1200, 1600)]
    assert list_stale_strata(state, 1500, 2 * click_count) == ranges


def test_control_pages_add_no_regret():
    batches = [*INITIAL_BATCHES, ((1,), Stratum(group_index=CONTROL_GROUP))]
    assert estimate_regret((TWO_ADS, batches)) == 0.3


def test_retiring_an_ad_moves_the_state_to_the_new_indices():
    catalog = replace(THREE_ADS, active=np.array([True, False, True]), values=np.array([2.0, 1, 3]))
    counts = build_batch_counts(INITIAL_BATCHES)
    state = update_regret(catalog, counts, update_regret(THREE_ADS, counts, None))
    numbering = AdNumbering(np.array([-1, 0, 2]))
    converted = round_trip_state(state.convert_indices(numbering.find_change(None), 3))
    new_catalog = replace(
        catalog, active=np.array([False, True, True]), values=np.array([1.0, 2, 3])
    )
    updated = update_regret(new_catalog, numbering.convert_counts(counts), converted)
    assert converted.catalog == updated.catalog
    assert updated.total_regret == pytest.approx(state.total_regret)


@given(st.data())
def test_regret_is_finite_and_non_negative_across_arbitrary_changes(data):
    rng, state, sample = np.random.default_rng(0), None, []
    for _ in range(3):
        catalog = data.draw(catalogs())
        request = data.draw(requests(catalog))
        page = data.draw(st.sampled_from(enumerate_feasible_pages(catalog, request)))
        sample.append(SampledDecision(request, page, 0.1))
        impressions = data.draw(st.sampled_from([0, 3, 10**9]))
        counts = build_expected_counts(rng.random((5, 3)), impressions)
        counts = replace(counts, decisions={**counts.decisions, RESTRICTED: int(rng.integers(99))})
        state = round_trip_state(
            analyze_slot(catalog, counts, state, [StratumSample(0, 9, sample)]).regret_state
        )
        assert 0 <= state.total_regret < np.inf
