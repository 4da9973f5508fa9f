"""Correction of impressions for the measured click delay."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.domain.counts import DELAY_EDGES, EMPTY_COUNTS
from policy_core.evidence.weighting import correct_for_delay
from policy_core.planning.policy import PolicyInput
from tests.policy_core.evidence.builders import CATALOG, build_two_ad_counts, compute_final_evidence

DELAY_CDFS = {
    "exponential": lambda age: 1 - np.exp(-age / 1000),
    "heavy_tailed": lambda age: 1 - (1 + age / 500) ** -1.5,
}
HOURLY_BATCH_DELAYS = np.diff(np.minimum(DELAY_EDGES, 3600), prepend=0)


def build_delay_histogram(bucket_index, click_count):
    return np.eye(len(DELAY_EDGES))[bucket_index] * click_count


def build_delayed_counts(delay_cdf, now, switch_time, ctrs):
    """Return noiseless counts of 1,000 impressions per tick: ad 0 until `switch_time`, then 1."""
    served_at = np.arange(now) + 0.5
    ads, ages = (served_at > switch_time).astype(int), now - served_at
    clicks = 1000 * np.array(ctrs)[ads]
    delays = np.diff(clicks @ delay_cdf(np.minimum(ages[:, None], DELAY_EDGES)), prepend=0)
    return build_two_ad_counts(
        1000 * np.bincount(ads, None, 2), np.bincount(ads, clicks * delay_cdf(ages), 2), delays
    )


def test_evidence_equals_counts_with_instant_clicks_and_no_half_life():
    counts = build_two_ad_counts([70, 30], [7, 2], build_delay_histogram(0, 9))
    evidence = compute_final_evidence(CATALOG, (0, EMPTY_COUNTS), (0.001, counts))
    assert (evidence.impressions.tolist(), evidence.clicks.tolist()) == ([70, 30], [7, 2])


@pytest.mark.parametrize("distribution", DELAY_CDFS)
@pytest.mark.parametrize("now", [400, 4000])
@pytest.mark.parametrize("ctrs", [(0.1, 0.1), (0.05, 0.3)])
def test_ctr_of_recently_served_ad_is_not_underestimated(distribution, now, ctrs):
    """At now=400 most clicks are pending, and no long delay has been observed."""
    history = [
        (time, build_delayed_counts(DELAY_CDFS[distribution], time, 0.8 * now, ctrs))
        for time in range(0, now + 1, now // 40)
    ]
    evidence, counts = compute_final_evidence(CATALOG, *history), history[-1][1]
    corrected, raw = evidence.clicks / evidence.impressions, counts.clicks / counts.impressions
    assert raw[1] / raw[0] < 0.6 * ctrs[1] / ctrs[0]
    assert corrected[1] / corrected[0] == pytest.approx(ctrs[1] / ctrs[0], rel=0.12)


def test_impressions_have_full_weight_after_max_delay():
    counts = build_two_ad_counts([500, 500], [5, 5], build_delay_histogram(8, 10))
    history = (0, EMPTY_COUNTS), (10, counts)
    assert compute_final_evidence(CATALOG, *history).impressions.sum() < 500
    evidence = compute_final_evidence(CATALOG, *history, (1000, counts))
    assert evidence.impressions.tolist() == [500, 500]


def test_voided_impressions_are_not_pending():
    """If the voided burst stayed pending, it would reduce the weight of older impressions."""
    delays = build_delay_histogram(14, 100)
    baseline = build_two_ad_counts([1000, 1000], [50, 50], delays)
    burst = build_two_ad_counts([30_000, 1000], [50, 50], delays)
    history = (0, baseline), (60, burst), (120, burst), (180, baseline)
    assert compute_final_evidence(CATALOG, *history).impressions.tolist() == [1000, 1000]


def test_impressions_are_pending_until_their_click_batch_arrives():
    history = [
        (60 * minute, build_two_ad_counts([9000, 100 * minute], [360, 0], HOURLY_BATCH_DELAYS / 10))
        for minute in range(60)
    ]
    assert compute_final_evidence(CATALOG, *history).impressions.tolist() == [9000, 0]
    batch = (3600, build_two_ad_counts([9000, 6000], [360, 360], HOURLY_BATCH_DELAYS / 5))
    evidence = compute_final_evidence(CATALOG, *history, batch)
    assert evidence.impressions == pytest.approx([9000, 6000], rel=0.02)


def test_cohorts_do_not_merge_across_a_batch():
    delays = HOURLY_BATCH_DELAYS / 36
    low_traffic = [
        (60 * minute, build_two_ad_counts([minute, 900], [0, 0], 0 * delays))
        for minute in range(60)
    ]
    high_traffic = [
        (3600 + 60 * minute, build_two_ad_counts([60 + 500 * minute, 900], [3, 45], delays))
        for minute in range(50)
    ]
    evidence = compute_final_evidence(CATALOG, *low_traffic, *high_traffic)
    assert evidence.impressions[0] == pytest.approx(60, abs=3)


@pytest.mark.parametrize("batch_interval", [5, 10, 30])
def test_batch_of_delayed_clicks_leaves_recent_impressions_pending(batch_interval):
    """Both ads have the same CTR. Ad 1 has been served for a tenth of the mean delay."""

    def build_batched_counts(now):
        batch_time = now - now % batch_interval
        counts = build_delayed_counts(DELAY_CDFS["exponential"], batch_time, 3000, (0.1, 0.1))
        impressions = [1000 * min(now, 3000), 1000 * max(now - 3000, 0)]
        return replace(counts, impressions=np.array(impressions))

    times = [*range(0, 3000, 150), *range(3000, 3121, 2)]
    evidence = compute_final_evidence(CATALOG, *[(now, build_batched_counts(now)) for now in times])
    assert 0.06 < evidence.clicks[1] / evidence.impressions[1] < 0.12


def test_first_clicks_after_idle_period_are_not_a_batch():
    delays = build_delay_histogram(9, 1)  # from 16 to 32
    idle = [(now, build_two_ad_counts([9000, 0], [450, 0], 450 * delays)) for now in (0, 5000)]
    active = [
        (5000 + tick, build_two_ad_counts([9000, 200 * tick], [450, 0], 450 * delays))
        for tick in range(1, 21)
    ]
    first_clicks = (5021, build_two_ad_counts([9000, 4200], [450, 10], 460 * delays))
    assert compute_final_evidence(CATALOG, *idle, *active, first_clicks).impressions[1] < 400


def test_cohort_count_stays_small_over_many_updates():
    delays, state = build_delay_histogram(20, 10), None
    for tick in range(1000):
        counts = build_two_ad_counts([tick + 5, tick + 5], [5, 5], delays)
        _, state = correct_for_delay(PolicyInput(CATALOG, counts, tick / 5), state)
    assert len(state.cohorts) < 40
