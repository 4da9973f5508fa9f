import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy_core.domain.cells import encode_cell_key
from policy_core.domain.observation_sampling import downsample_observations
from policy_core.domain.observations import UNDECLARED, merge_observations
from policy_core.domain.request import Request
from policy_core.domain.request_features import (
    MAX_LISTED_ADS,
    build_request_observations,
    encode_contexts,
    encode_listed_ads,
    hash_value,
)
from policy_core.numeric.hashing import combine_hashes, hash_text

requests = st.builds(
    lambda **fields: Request(**fields),
    candidates=st.sampled_from([None, (0, 1), (0, 1, 2)]),
    context=st.sampled_from([(), (("device", "phone"),), (("device", None),), (("os", "phone"),)]),
)
events = st.tuples(requests, st.integers(0, 1), st.integers(0, 3), st.integers(0, 1))


def build_rows(events, served_at=0.0):
    """Each event is (request, ad, impressions, clicks)."""
    event_requests, *columns = zip(*events, strict=True)
    ads, impressions, clicks = map(np.array, columns)
    cell_keys = encode_cell_key(ads, 0, 1, 0, 0)
    indices = np.arange(len(ads))
    return build_request_observations(
        event_requests, indices, cell_keys, impressions, clicks, served_at
    )


@given(st.lists(events, min_size=1, max_size=20), st.lists(events, min_size=1, max_size=20))
def test_merging_gives_one_row_per_request_and_cell_with_its_sums(first, second):
    expected = {}
    for request, ad, *amounts in first + second:
        expected[request, ad] = expected.get((request, ad), 0) + np.array(amounts)
    merged = merge_observations([build_rows(first), build_rows(second)], None)
    rows = zip(merged.cells.ad, merged.impressions, merged.clicks, strict=True)
    assert sorted(rows) == sorted((ad, *amounts) for (_, ad), amounts in expected.items())


def test_rows_with_different_predictions_or_exclusions_stay_apart():
    variants = [
        Request(candidates=(0, 1)),
        Request(exclude=(0, 1)),
        Request(candidates=(0, 1), predicted_ctrs=(0.02, None)),
        Request(candidates=(0, 1), predicted_ctrs=(0.04, None)),
        Request(candidates=(0, 1), predicted_ctrs=(0.0, None)),
        Request(candidates=(0, 1), predicted_ctrs=(None, 0.5)),
    ]
    merged = merge_observations([build_rows([(request, 0, 1, 0) for request in variants])], None)
    assert sorted(merged.impressions) == [1, 1, 1, 1, 2]
    assert not np.isinf(merged.log_predictions).any()


def test_late_click_is_discounted_from_the_time_of_its_impression():
    parts = [
        build_rows([(Request(), 0, 8, 0)], served_at=0.0),
        build_rows([(Request(), 1, 1, 0)], served_at=20.0),
        build_rows([(Request(), 0, 0, 1)], served_at=0.0),
    ]
    merged = merge_observations([merge_observations(parts[:2], 10.0), parts[2]], 10.0)
    [row] = np.flatnonzero(merged.cells.ad == 0)
    assert (merged.impressions[row], merged.clicks[row], merged.mean_times[row]) == (2, 0.25, 0)


def test_downsampling_is_unbiased_and_favours_rare_ads():
    rng = np.random.default_rng(0)
    ads, clicks = np.repeat([0, 1], [4_000, 30]), rng.binomial(1, 0.05, 4_030)
    contexts = [Request(context=(("user", str(index)),)) for index in range(len(ads))]
    observations = build_rows(zip(contexts, ads, np.ones_like(ads), clicks, strict=True))
    samples = [downsample_observations(observations, rng, max_row_count=300) for _ in range(200)]
    assert np.mean([len(sample) for sample in samples]) == pytest.approx(300, rel=0.03)
    assert np.mean([(sample.cells.ad == 1).mean() for sample in samples]) > 1.5 * ads.mean()
    impressions, sampled_clicks = np.mean([sample.amounts[:2].sum(axis=1) for sample in samples], 0)
    assert impressions == pytest.approx(len(ads), rel=0.02)
    assert sampled_clicks == pytest.approx(clicks.sum(), rel=0.02)


def test_missing_value_differs_from_every_text_and_from_an_undeclared_feature():
    contexts = [(("device", value),) for value in (None, "", "None", "\0")]
    keys = encode_contexts([*contexts, ()]).value_keys[:, 0].tolist()
    assert len(set(keys)) == 5
    assert keys[-1] == UNDECLARED


def test_long_ad_lists_are_shortened_to_the_same_ads():
    listed_ads = encode_listed_ads([Request(candidates=tuple(range(n))) for n in (5_000, 4_900)])
    assert listed_ads.sum(axis=1, dtype=int).tolist() == [MAX_LISTED_ADS] * 2
    assert (listed_ads[[0]] * listed_ads[[1]]).nnz > 0.9 * MAX_LISTED_ADS


def test_stored_hashes_never_change():
    assert hash_text("device") == 2239560097047370229
    assert hash_value("device", "mobile") == 1232806475596411757
    assert combine_hashes(1, 2).tolist() == [-7952924637856138270]
