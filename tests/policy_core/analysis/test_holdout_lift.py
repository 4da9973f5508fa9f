import numpy as np
import pytest

from policy_core.analysis.holdout_lift import GroupSums, estimate_holdout_lift


def sum_group(share, is_holdout, decisions, clicks, value=1.0, cost=0.0):
    revenue = clicks * value
    squares = clicks * (value - cost) ** 2 + (decisions - clicks) * cost**2
    reward = revenue - cost * decisions
    return GroupSums(
        share, is_holdout, decisions, clicks, revenue, reward, revenue * value, squares
    )


def sample_falling_share(rng):
    """The share halves every four holdout clicks. The policy's CTR is 3 times the holdout's."""
    rows, click_count, holdout_ctrs, weights = [], 0, [], []
    for hour in range(200):
        share, ctr = 0.01 * 0.5 ** (click_count // 4), 0.02 * (1 + 0.8 * np.sin(hour / 4))
        holdout_count = rng.binomial(5000, share)
        clicks = rng.binomial([5000 - holdout_count, holdout_count], [3 * ctr, ctr])
        rows.append(sum_group(share, False, 5000 - holdout_count, clicks[0]))
        rows.append(sum_group(share, True, holdout_count, clicks[1]))
        click_count += clicks[1]
        holdout_ctrs.append(ctr)
        weights.append(share)
    return estimate_holdout_lift(rows), 2 * np.average(holdout_ctrs, weights=weights)


def test_intervals_cover_the_truth_under_a_falling_share_and_a_daily_cycle():
    rng = np.random.default_rng(0)
    samples = [sample_falling_share(rng) for _ in range(200)]
    samples = [(lift, gain) for lift, gain in samples if lift]
    assert len(samples) > 180
    assert np.mean([lift.ratio.low < 3 < lift.ratio.high for lift, _ in samples]) >= 0.93
    assert (
        np.mean([lift.difference.low < gain < lift.difference.high for lift, gain in samples])
        >= 0.93
    )
    assert np.median([lift.ratio.high / lift.ratio.low for lift, _ in samples]) < 3.5


def test_lift_uses_net_reward_and_has_no_ratio_for_a_negative_reward():
    rows = [sum_group(0.5, False, 10_000, 600, 2, 0.05), sum_group(0.5, True, 10_000, 200, 1, 0.05)]
    lift = estimate_holdout_lift(rows)
    assert (lift.policy_reward.value, lift.holdout_reward.value) == pytest.approx((0.07, -0.03))
    assert lift.ratio is None


def test_lift_is_none_when_the_holdout_has_too_few_clicks():
    assert estimate_holdout_lift([]) is None
    assert (
        estimate_holdout_lift([sum_group(0.1, False, 900, 90), sum_group(0.1, True, 100, 9)])
        is None
    )
