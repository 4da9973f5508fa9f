from dataclasses import replace

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog
from policy_core.domain.request import Request
from policy_core.planning.policy import PolicyInput
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, simulate
from tests.policy_core.builders import (
    build_counts,
    build_expected_counts,
    build_scenario,
    select_ad_sets,
    select_pages,
)
from tests.policy_core.policies.algorithm_1 import run_algorithm_1

SORTUCB = POLICIES["sortucb"]
CTRS = np.outer([0.9, 0.7, 0.5, 0.3, 0.1], [1, 0.9, 0.6])


def run_sortucb(ctrs, horizon, use_lookahead):
    """Yield the phase, the page and the clicked ads of each round."""
    catalog = replace(Catalog.from_ad_count(*ctrs.shape), horizon=horizon)
    impressions, clicks = np.zeros((2, *ctrs.shape), dtype=int)
    rng, state, now = np.random.default_rng(0), None, 0
    while now < horizon:
        policy_input = PolicyInput(catalog, build_counts(impressions, clicks, now), now, 1, 1)
        plan, state = SORTUCB.plan(policy_input, state, rng)
        pages = [list(select_pages(plan)[0].ads)]
        if use_lookahead:
            pages = SORTUCB.predict_pages(policy_input, state, plan, horizon - now, rng).tolist()
        for page in pages:
            clicked_ads = [ad for ad in page if rng.random() < ctrs[ad, len(page) - 1]]
            impressions[page, len(page) - 1] += 1
            clicks[clicked_ads, len(page) - 1] += 1
            now += 1
            yield plan.phase, set(page), set(clicked_ads)


def build_initial_plan(catalog, counts):
    return SORTUCB.plan(PolicyInput(catalog, counts), None, np.random.default_rng(0))[0]


@pytest.mark.parametrize("use_lookahead", [False, True], ids=["plan per round", "lookahead"])
@pytest.mark.parametrize(
    ("base_ctrs", "size_multipliers", "expected_phases"),
    [
        ([0.02, 0.98, 0.05, 0.66, 0.34], [1, 1, 0.95], {"elimination", "sorting", "ucb"}),
        ([0.5, 0, 1], [1, 0.9, 0.8, 0.7], {"sorting", "ucb"}),
        ([0.2, 0.9, 0.5], [1], {"elimination", "ucb"}),
        ([1, 0, 0], [1, 1], {"elimination"}),
    ],
    ids=["M > L", "M < L", "L = 1", "ties"],
)
def test_every_round_matches_algorithm_1(
    base_ctrs, size_multipliers, expected_phases, use_lookahead
):
    ctrs = np.outer(base_ctrs, size_multipliers)
    horizon = 2200 if "sorting" in expected_phases else 1200
    page, previous_clicks, observed_phases = None, None, set()
    reference = run_algorithm_1(*ctrs.shape, horizon, get_preferred_page=lambda: page)
    for phase, page, clicked_ads in run_sortucb(ctrs, horizon, use_lookahead):
        assert reference.send(previous_clicks) == (phase, page)
        previous_clicks = clicked_ads
        observed_phases.add(phase)
    assert observed_phases == expected_phases


@pytest.mark.parametrize("clicks", [(520, 480), (540, 470), (90, 5), (990, 900)])
def test_worst_case_clicks_cannot_end_a_phase_within_the_lookahead(clicks):
    def plan_after_pulls(extra_pulls):
        """Ad 0 is clicked on every extra pull, and ad 1 on none."""
        counts = build_counts([[1000 + extra_pulls]] * 2, [[clicks[0] + extra_pulls], [clicks[1]]])
        policy_input = PolicyInput(
            Catalog.from_ad_count(2, 1), counts, sample_count=1, batch_size=1
        )
        return policy_input, *SORTUCB.plan(policy_input, None, np.random.default_rng(0))

    policy_input, plan, state = plan_after_pulls(0)
    pages = SORTUCB.predict_pages(policy_input, state, plan, 10**6, np.random.default_rng(0))
    pulls_per_ad = len(pages) // 2
    assert plan_after_pulls(pulls_per_ad)[1].phase == "elimination"
    assert plan_after_pulls(2 * pulls_per_ad)[1].phase == "ucb"


def test_batch_size_1_uses_lookahead_and_serves_every_round():
    batches = []
    scenario = build_scenario([0.05, 0.04, 0.03, 0.02], [1, 0.8], 200_000)
    run = simulate(scenario, SORTUCB, conditions=Conditions(batch=1), watch=batches.append)
    assert run.counts.round_count == sum(len(batch.round_range) for batch in batches) == 200_000
    assert len(batches) < 2_000


class ConvergedSlot:
    """Five ads with disjoint confidence intervals, and a policy state in the UCB phase."""

    def __init__(self):
        self.catalog, self.state = Catalog.from_ad_count(5, 3), None
        self.counts = build_expected_counts(CTRS, 100_000)
        assert self.build_plan().phase == "ucb"
        self.counts = build_expected_counts(CTRS, 200_000)

    def build_plan(self, **catalog_changes):
        self.catalog = replace(self.catalog, **catalog_changes)
        policy_input = PolicyInput(self.catalog, self.counts)
        plan, self.state = SORTUCB.plan(policy_input, self.state, np.random.default_rng(0))
        return plan


def test_new_ad_restarts_elimination_without_the_eliminated_ads():
    plan = ConvergedSlot().build_plan(active=np.ones(6, dtype=bool), values=np.ones(6))
    assert plan.phase == "elimination"
    assert all(5 in page and not page & {3, 4} for page in select_ad_sets(plan))


def test_pausing_and_resuming_need_no_exploration_when_counts_suffice():
    slot = ConvergedSlot()
    for active_ads, expected in [((0, 1, 2, 3), {0, 1}), ((1, 2, 3), {1, 2}), (range(5), {0, 1})]:
        plan = slot.build_plan(active=np.isin(np.arange(5), active_ads))
        assert (plan.phase, select_ad_sets(plan)) == ("ucb", {frozenset(expected)})


def test_order_learned_at_one_size_is_reused_after_max_size_changes():
    slot = ConvergedSlot()
    assert select_ad_sets(slot.build_plan(max_size=1)) == {frozenset({0})}
    plan = slot.build_plan(max_size=4)
    assert plan.phase == "ucb"
    assert frozenset({0, 1, 2, 3}) in select_ad_sets(plan)


def test_request_gets_the_best_eligible_ads_including_eliminated_ads():
    request = Request(min_size=2, max_size=2, candidates=(4, 3, 1))
    assert select_ad_sets(ConvergedSlot().build_plan(), request) == {frozenset({1, 3})}


def test_order_is_learned_when_no_request_allows_a_full_page():
    scenario = build_scenario(
        [0.3, 0.95, 0.05, 0.6], [1, 1, 0.9], 10_000, requests=[{"max_size": 2}]
    )
    run = simulate(scenario, SORTUCB, conditions=Conditions(batch=100))
    assert (run.phases[-1][1], set(run.final_pages[0])) == ("ucb", {"b", "d"})


def test_conflicting_orders_across_sizes_retain_max_size_ads():
    counts = build_expected_counts([[0.9, 0.1], [0.6, 0.4], [0.4, 0.6], [0.1, 0.9]], 10**6)
    plan = build_initial_plan(Catalog.from_ad_count(4, 2), counts)
    assert [len(page) for page in select_ad_sets(plan, Request(min_size=2))] == [2]


@pytest.mark.parametrize(("round_count", "expected"), [(1000, "ucb"), (10**9, "elimination")])
def test_radius_uses_the_round_count_once_it_exceeds_the_horizon(round_count, expected):
    counts = build_counts([[500], [500]], [[400], [200]], round_count)
    catalog = replace(Catalog.from_ad_count(2, 1), horizon=1000)
    assert build_initial_plan(catalog, counts).phase == expected


def test_batched_plan_distributes_impressions_evenly():
    scenario = build_scenario([0.01] * 20, [1, 1, 1], 20_000)
    counts = simulate(scenario, SORTUCB, conditions=Conditions(batch=2000)).counts
    assert np.bincount(counts.cells.ad, counts.impressions) == pytest.approx(3000, rel=0.03)


@pytest.mark.parametrize("delay_distribution", ["exponential", "pareto"])
@pytest.mark.parametrize("seed", range(2))
def test_new_best_ad_is_not_eliminated_while_its_clicks_are_pending(delay_distribution, seed):
    """Without delay correction, its first impressions would eliminate it."""
    new_ad_event = {"round": 40_000, "ads": {"new": [0.75]}}
    scenario = build_scenario([0.6, 0.2], [1], 300_000, events=[new_ad_event])
    conditions = Conditions(2000, click_delay=8000, delay_law=delay_distribution)
    assert simulate(scenario, SORTUCB, seed, conditions).final_pages == [["new"]]


def test_sortucb_s_ranks_max_size_ads_on_half_size_pages():
    batches = []
    scenario = build_scenario([0.28, 0.99, 0.02, 0.76, 0.52], [1, 1, 0.9, 0.9], 20_000)
    run = simulate(scenario, POLICIES["sortucb-s"], 0, Conditions(batch=200), batches.append)
    ucb_start_round = run.phases[-1][0]
    exploration_batches = [batch for batch in batches if batch.round_range.start < ucb_start_round]
    assert {size for batch in exploration_batches for size in batch.pages.sizes} == {2}
    assert [phase for _, phase in run.phases] == ["elimination", "sorting", "ucb"]
    assert set(run.final_pages[0]) == set("abde")
