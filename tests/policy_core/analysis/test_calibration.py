"""Interval coverage and estimated regret on logs with known CTRs."""

import numpy as np
import pytest

from benchmarks.calibration import compute_lowest_coverage, evaluate_log
from benchmarks.calibration_logs import LOG_SAMPLERS, sample_equal_log, sample_targeted_log
from policy_core.analysis.summary import summarize_counts


@pytest.mark.parametrize("name", LOG_SAMPLERS)
def test_intervals_cover_the_truth_and_regret_is_accurate(name):
    outcomes = [evaluate_log(name, seed) for seed in range(8)]
    for prefix in ("size", "rank", "position"):
        flags = [
            is_covered
            for outcome in outcomes
            for key, is_covered in outcome.is_covered.items()
            if key.startswith(prefix)
        ]
        assert np.mean(flags) >= 0.85
    assert not compute_lowest_coverage(outcomes, "best page") < 0.85
    assert np.median([outcome.regret_error for outcome in outcomes]) < 0.25


def test_thousands_of_equal_ads_have_no_best_page():
    log = sample_equal_log(np.random.default_rng(0))
    summary = summarize_counts(log.catalog, log.counts)
    assert summary.best_page is None
    largest = summary.classes[-1]
    assert largest.net_reward.value == pytest.approx(
        log.compute_reward(largest.best_page), rel=0.25
    )


def test_observations_correct_the_best_page_for_targeting():
    log = sample_targeted_log(np.random.default_rng(0))
    corrected, uncorrected = (
        log.compute_reward(summarize_counts(log.catalog, log.counts, observations).best_page)
        for observations in (log.observations, None)
    )
    assert corrected > 1.05 * uncorrected
