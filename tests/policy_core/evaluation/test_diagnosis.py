from dataclasses import replace

import pytest

from benchmarks.offline_replay import FOUR_ADS
from policy_core.evaluation.diagnosis import count_placements, fit_diagnostic_model
from policy_core.numeric.count_intervals import compute_wilson_interval
from policy_core.simulation import World
from tests.policy_core.evaluation.logs import build_uniform_log


def fit_model_for_ads(ads):
    return fit_diagnostic_model(build_uniform_log(World(FOUR_ADS.changed(ads=ads)), 100_000))


def test_position_counts_sum_to_size_counts():
    log = build_uniform_log(World(FOUR_ADS), 1_000)
    _, size_two = count_placements(log, by_position=False)
    _, first, second = count_placements(log, by_position=True)
    assert (first.position, second.position) == (1, 2)
    assert first.impressions == second.impressions == size_two.impressions / 2
    assert first.clicks + second.clicks == size_two.clicks
    assert size_two.ctr == compute_wilson_interval(size_two.clicks, size_two.impressions)


@pytest.mark.parametrize(("size_multiplier", "expected_size"), [(0.9, 2), (0.4, 1)])
def test_best_size_is_identified_and_preserved_order_is_not_rejected(
    size_multiplier, expected_size
):
    ads = {ad: [ctrs[0], ctrs[0] * size_multiplier] for ad, ctrs in FOUR_ADS.ads.items()}
    model = fit_model_for_ads(ads)
    assert (model.best_class.page_class, model.overlapping_classes) == (expected_size, [])
    assert not model.order_test.is_rejected


def test_rank_reversal_is_detected():
    reversal = fit_model_for_ads(FOUR_ADS.ads | {"b": [0.2, 0.32]}).order_test.reversal
    assert {reversal.ad, reversal.other_ad} == {0, 1}


def test_log_without_positions_has_no_position_effect():
    log = build_uniform_log(World(FOUR_ADS), 100_000)
    rows = replace(log.rows, position=0 * log.rows.position)
    model = fit_diagnostic_model(replace(log, rows=rows, has_positions=False))
    assert model.classes[1].net_reward.value == pytest.approx(0.4 * 0.85, rel=0.05)
