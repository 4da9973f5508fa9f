import numpy as np

from benchmarks.baseline_lift import run_experiment
from policy_core.analysis.baseline_lift import BucketSums, estimate_baseline_lift


def build_rows(share, is_treatment, decisions, clicks):
    return [
        BucketSums(share, is_treatment, index, decisions, clicks, clicks) for index in range(64)
    ]


def test_repeated_looks_at_an_a_a_test_rarely_show_a_verdict():
    assert sum(np.isfinite(run_experiment(0, seed).verdict_click_count) for seed in range(30)) <= 2


def test_true_lift_is_covered_and_detected():
    is_covered, click_counts = np.array([run_experiment(0.2, seed) for seed in range(20)]).T
    assert is_covered.mean() >= 0.9
    assert np.isfinite(click_counts).all()


def test_ramp_during_a_rise_in_ctr_shows_no_lift():
    rows = build_rows(0.1, True, 100, 1) + build_rows(0.1, False, 900, 9)
    rows += build_rows(0.9, True, 900, 90) + build_rows(0.9, False, 100, 10)
    assert abs(estimate_baseline_lift(rows).revenue.value) < 1e-9


def test_treatment_without_a_click_is_worse():
    rows = build_rows(0.5, True, 100, 0) + build_rows(0.5, False, 100, 10)
    assert estimate_baseline_lift(rows).verdict == "worse"


def test_shadow_mode_and_no_data_have_no_lift():
    for rows in ([], build_rows(0.0, False, 100, 10)):
        lift = estimate_baseline_lift(rows)
        assert (*lift, lift.verdict) == (None, None, "too_early")
