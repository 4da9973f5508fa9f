import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from policy_core.numeric.count_intervals import (
    compute_cluster_variance,
    compute_gamma_interval,
    compute_wilson_interval,
)


@pytest.mark.parametrize("clicks", [0, 1, 3, 20, 1000])
def test_gamma_interval_with_unit_weights_matches_exact_poisson_interval(clicks):
    _, low, high = compute_gamma_interval(clicks, clicks, 1)
    assert low == pytest.approx(stats.gamma.ppf(0.025, clicks) if clicks else 0, abs=0.02)
    assert high == pytest.approx(stats.gamma.ppf(0.975, clicks + 1), rel=0.01)


@given(st.lists(st.floats(1e-3, 1e6), max_size=20), st.floats(1e-3, 1e6))
def test_gamma_interval_contains_total_and_one_more_increment(weights, max_increment):
    variance = sum(weight**2 for weight in weights)
    value, low, high = compute_gamma_interval(sum(weights), variance, max_increment)
    assert 0 <= low <= value
    assert high >= value + max_increment


@pytest.mark.parametrize(("clicks", "impressions"), [(0, 10), (3, 40), (500, 500)])
def test_wilson_interval_matches_scipy(clicks, impressions):
    expected = stats.binomtest(clicks, impressions).proportion_ci(method="wilson")
    assert compute_wilson_interval(clicks, impressions)[1:] == pytest.approx(expected, abs=1e-4)


def test_cluster_variance_with_equal_sizes_is_sample_variance_times_cluster_count():
    totals = np.array([3.0, 5.0, 10.0, 2.0])
    assert compute_cluster_variance(totals, np.ones(4)) == pytest.approx(4 * totals.var(ddof=1))
