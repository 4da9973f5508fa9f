"""The holdout share of each setting."""

import numpy as np
import pytest

from policy_core.domain.cells import HOLDOUT_GROUP, Cells, Stratum, encode_cell_key
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.holdout import compute_holdout_share


def build_holdout_counts(click_count):
    """The policy's own pages have 1,000 more clicks."""
    keys = encode_cell_key(
        np.zeros(2, int), 0, 1, 0, np.array([Stratum().key, Stratum(group_index=HOLDOUT_GROUP).key])
    )
    return Counts(Cells(keys), np.full(2, 10**9), np.array([1000, click_count]))


@pytest.mark.parametrize("share", [0.0, 0.01, 1.0])
def test_number_is_a_fixed_share(share):
    assert compute_holdout_share(share, build_holdout_counts(1000)) == share


def test_auto_share_starts_at_one_percent_and_halves_every_four_holdout_clicks():
    assert compute_holdout_share("auto", EMPTY_COUNTS) == 0.01
    shares = [compute_holdout_share("auto", build_holdout_counts(count)) for count in (3, 4, 9)]
    assert shares == [0.01, 0.005, 0.0025]


def test_auto_share_has_a_floor_after_many_holdout_clicks():
    assert compute_holdout_share("auto", build_holdout_counts(10**6)) == pytest.approx(1.2e-6, 0.1)
