"""A state whose ad indices are converted equals the state learned with those indices."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from policy_core.domain.ad_numbering import PLACEHOLDER_NUMBER, AdNumbering
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import Cells, Stratum, encode_cell_key
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import decode_state, encode_state
from policy_core.policies import POLICIES
from policy_core.policies.state_reindexing import reindex_state

LIVE_NUMBERS = np.array([11, 17, 23, 30])
CTRS = np.array([0.4, 0.2, 0.1, 0.01])


def learn_state(policy, live_ads):
    """Run a few plans with delayed clicks, in a catalog whose other ads are inactive."""
    ad_count = live_ads[-1] + 1
    catalog = Catalog(np.isin(np.arange(ad_count), live_ads), np.ones(ad_count), max_size=1)
    if "half_life" in policy.supported_features:
        catalog = replace(catalog, half_life=50.0)
    page_class = int("sizes" not in policy.supported_features)
    if page_class:
        catalog = replace(catalog, layouts=tuple(Page((ad,), 1) for ad in live_ads.tolist()))
    cells, state = Cells(encode_cell_key(live_ads, page_class, 1, 0, Stratum().key)), None
    for step in range(1, 7):
        impressions = np.full(len(live_ads), 3000 * step)
        clicks = (impressions * CTRS).astype(np.int64)
        delays = EMPTY_COUNTS.delays.copy()
        delays[5] = clicks.sum()
        counts = Counts(cells, impressions, clicks, {Stratum(): int(impressions.sum())}, delays)
        _, state = policy.plan(
            PolicyInput(catalog, counts, 10.0 * step), state, np.random.default_rng(0)
        )
    return state


def flatten_state(value, path=""):
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten_state(item, f"{path}.{key}")
    else:
        yield path, value


@pytest.mark.parametrize("name", sorted(POLICIES.keys() - {"uniform"}))
def test_reindexed_state_equals_the_state_learned_with_dense_indices(name):
    policy = POLICIES[name]
    change = AdNumbering(np.append(PLACEHOLDER_NUMBER, LIVE_NUMBERS)).find_change(None)
    state = reindex_state(learn_state(policy, LIVE_NUMBERS), change)
    actual = dict(flatten_state(policy.load_state(decode_state(encode_state(state)))))
    expected = dict(flatten_state(learn_state(policy, np.arange(1, 5))))
    assert actual.keys() == expected.keys()
    # The checksum covers ad indices, so layout elimination restarts from the counts.
    for path in expected.keys() - {".elimination.layout_checksum"}:
        if isinstance(expected[path], str | None):
            assert actual[path] == expected[path], path
        else:
            np.testing.assert_allclose(actual[path], expected[path], 1e-3, 1e-4, err_msg=path)
