"""The conversion between stored ad numbers and dense ad indices."""

import numpy as np

from policy_core.domain.ad_numbering import AD_FIELD_COUNT, PLACEHOLDER_NUMBER, AdNumbering
from policy_core.domain.cells import encode_cell_key
from policy_core.domain.request import Request
from policy_core.domain.request_features import build_request_observations

NUMBERING = AdNumbering(np.array([PLACEHOLDER_NUMBER, 7, 9, AD_FIELD_COUNT + 3]))


def test_request_round_trips():
    request = Request(candidates=(1, 3), values=(2.0, None), pinned=(3,))
    stored_request = NUMBERING.convert_request_to_numbers(request)
    assert (stored_request.candidates, stored_request.pinned) == (
        (7, AD_FIELD_COUNT + 3),
        (AD_FIELD_COUNT + 3,),
    )
    assert NUMBERING.convert_request_to_indices(stored_request) == request


def test_observations_get_indices_and_lose_retired_candidates():
    keys, ones = encode_cell_key(np.array([3, 5]), 0, 1, 0, 2), np.ones(2)
    requests = [Request(candidates=(5, 9, AD_FIELD_COUNT + 3))]
    stored = build_request_observations(requests, np.array([0, 0]), keys, ones, ones, 0.0)
    observations = NUMBERING.convert_observations(stored)
    assert observations.cells.ad.tolist() == [3, 0]
    assert observations.listed_ads.indices.tolist() == [2, 3, 2, 3]
    assert stored.listed_ads.nnz == 6


def test_only_an_appended_ad_leaves_the_indices_unchanged():
    assert NUMBERING.find_change(NUMBERING.numbers[:3]) is None
    change = NUMBERING.find_change(np.array([PLACEHOLDER_NUMBER, 5, 7, 9]))
    keys, sums = change.sum_by_cell(
        encode_cell_key(np.arange(4), 0, 1, 0, 0), np.array([1, 2, 4, 8])
    )
    assert (keys.tolist(), sums.tolist()) == (
        [encode_cell_key(ad, 0, 1, 0, 0) for ad in range(3)],
        [3, 4, 8],
    )
