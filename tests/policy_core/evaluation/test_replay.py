from dataclasses import replace

import numpy as np
import pytest

from benchmarks.offline_replay import FOUR_ADS, compute_live_values, compute_replay_estimates
from benchmarks.simulated_logs import build_log, compute_uniform_value, simulate_decisions
from policy_core.domain.catalog import NO_AD, Pages
from policy_core.evaluation.errors import (
    AdaptiveLogError,
    EstimationError,
    InsufficientPageMatchesError,
)
from policy_core.evaluation.replay import replay_policy
from policy_core.evaluation.replay_eligibility import select_replayable_rows
from policy_core.evaluation.replay_sources import CellQueueSource
from policy_core.policies import POLICIES
from policy_core.simulation import World
from service.scenario_files import load_scenario
from tests.policy_core.evaluation.logs import build_uniform_log

WORLD = World(FOUR_ADS)


@pytest.mark.parametrize("granularity", ["cell", "page"])
def test_replay_estimate_matches_online_value(granularity):
    online_values = compute_live_values(FOUR_ADS, "thompson", 400, run_count=12)
    estimates = compute_replay_estimates(
        FOUR_ADS, "thompson", granularity, 12_000, 400, log_count=12, run_count=1
    )[:, 0]
    standard_error = np.hypot(online_values.std(), estimates.std()) / 12**0.5
    assert estimates.mean() == pytest.approx(online_values.mean(), abs=3.5 * standard_error)
    assert estimates.mean() > compute_uniform_value(WORLD) + 5 * standard_error


def test_rejection_replay_corrects_for_unequal_page_propensities():
    """Accepting every match would oversample pages of size 1, and give about 0.18."""
    log = select_replayable_rows(build_uniform_log(WORLD, 300_000, "page"))
    result = replay_policy(log, POLICIES["uniform"], run_count=1)
    assert result.mean_round_count == pytest.approx(300_000 / 24, rel=0.05)
    assert result.estimate_value().value == pytest.approx(compute_uniform_value(WORLD), abs=0.012)


def test_cell_queue_returns_each_outcome_exactly_once():
    log = build_uniform_log(WORLD, 1_000)
    source = CellQueueSource(log, np.random.default_rng(0))
    cell_rows = log.rows[(log.rows.ad[:, 0] == 0) & (log.rows.size == 1)]

    def sample_first_ad_only(request_indices):
        return Pages(np.tile([0, NO_AD], (len(request_indices), 1)), np.zeros_like(request_indices))

    batches = [source.draw_batch(sample_first_ad_only, 30) for _ in range(10)]
    assert sum(batch.round_count for batch in batches) == cell_rows.row_count.sum() < 300
    expected_clicks = cell_rows.row_count @ cell_rows.click[:, 0]
    assert sum(batch.clicks.sum() for batch in batches) == expected_clicks


def test_only_holdout_rows_of_an_adaptive_log_are_replayable():
    decisions = simulate_decisions(WORLD, "sortucb-plus", 3_000, seed=0, holdout=0.2)
    replayable_log = select_replayable_rows(build_log(WORLD, decisions))
    assert replayable_log.decision_count == pytest.approx(decisions.holdout.sum())
    unmarked = decisions._replace(holdout=np.zeros_like(decisions.holdout))
    with pytest.raises(AdaptiveLogError, match="adaptive"):
        select_replayable_rows(build_log(WORLD, unmarked))


def test_deterministic_logging_policy_is_rejected_despite_stationary_propensities():
    decisions = simulate_decisions(WORLD, "uniform", 2_000, seed=0)
    deterministic = decisions._replace(marginals=np.ones_like(decisions.marginals))
    with pytest.raises(EstimationError, match="overlap"):
        select_replayable_rows(build_log(WORLD, deterministic))


def test_unsupported_catalog_feature_is_named_in_the_error():
    log = build_uniform_log(WORLD, 100)
    log = replace(log, catalog=replace(log.catalog, cost_per_ad=1))
    with pytest.raises(EstimationError, match="cost_per_ad"):
        replay_policy(log, POLICIES["sortucb"])


def test_million_decisions_on_twenty_ads_suffice_by_cell_but_not_by_page():
    world = World(load_scenario("ads-20x4"))
    decisions = simulate_decisions(world, "uniform", 1_000_000, seed=0)
    log = select_replayable_rows(build_log(world, decisions))
    assert replay_policy(log, POLICIES["sortucb-plus"]).mean_round_count >= 20_000
    with pytest.raises(InsufficientPageMatchesError, match="too small"):
        select_replayable_rows(build_log(world, decisions, "page"))
