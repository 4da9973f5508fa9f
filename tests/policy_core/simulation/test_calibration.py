from dataclasses import replace

import numpy as np
import pytest

from benchmarks.offline_replay import FOUR_ADS
from policy_core.domain.request import Request
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.diagnosis import fit_diagnostic_model
from policy_core.evaluation.rows import AggregatedRows
from policy_core.simulation import World
from policy_core.simulation.calibration import calibrate_scenario
from service.scenario_files import load_scenario
from tests.policy_core.evaluation.logs import build_uniform_log


def build_expected_layout_log(world, decisions_per_layout):
    """Build a log by cell in which every layout has its expected click counts."""
    groups = [
        (layout.page_class, len(layout.ads), ad, position, is_clicked, probability)
        for layout in world.catalog.layouts
        for position, (ad, ctr) in enumerate(
            zip(layout.ads, world.compute_page_ctrs(layout), strict=True)
        )
        for is_clicked, probability in ((True, ctr), (False, 1 - ctr))
    ]
    page_class, size, ad, position, click, probability = map(np.array, zip(*groups, strict=True))
    zeros, ones = np.zeros_like(size), np.ones(len(size))
    row_count = (probability * decisions_per_layout).round().astype(int)
    cell_columns = ad[:, None], position[:, None], click[:, None]
    rows = AggregatedRows(
        zeros, zeros, ones.astype(bool), page_class, size, *cell_columns, row_count, *[ones] * 4
    )
    scenario = world.scenario
    return AggregatedLog(rows, world.catalog, [Request()], world.ad_names, scenario.class_names)


def calibrate_world(log):
    return World(calibrate_scenario(log, fit_diagnostic_model(log).fit, "fit"))


@pytest.mark.parametrize("click_value", [1.0, 3.0])
def test_calibrated_scenario_recovers_true_ctrs_at_any_click_value(click_value):
    true_world = World(FOUR_ADS)
    log = build_uniform_log(true_world, 100_000)
    log = replace(log, catalog=replace(log.catalog, values=np.full(4, click_value)))
    world = calibrate_world(log)
    assert world.catalog.values.tolist() == [click_value] * 4
    for page in (["a"], ["c"], ["a", "b"], ["d", "a"]):
        assert world.click_rates(page) == pytest.approx(true_world.click_rates(page), rel=0.1)


def test_calibrated_layout_scenario_recovers_layouts_and_optimal_reward():
    true_world = World(load_scenario("layouts-8x3"))
    world = calibrate_world(build_expected_layout_log(true_world, 10_000))
    assert world.scenario.layouts == true_world.scenario.layouts
    assert world.get_optimal_reward() == pytest.approx(true_world.get_optimal_reward(), rel=0.05)
