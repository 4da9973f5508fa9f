from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.request import Request
from policy_core.planning.policy import PolicyInput, UnsupportedCatalogError
from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Scenario, World, simulate
from tests.policy_core.builders import select_pages
from tests.policy_core.policies.ucb.layouts import PAPER_TABLE_1

SORTUCB_SD = POLICIES["sortucb-sd"]


def build_layout_scenario(pages_by_class, base_ctrs, class_multipliers, horizon):
    return Scenario(
        horizon=horizon,
        max_size=4,
        ads={
            str(ad): {
                str(index): ctr * multiplier for index, multiplier in enumerate(class_multipliers)
            }
            for ad, ctr in base_ctrs.items()
        },
        layouts=[
            {"ads": [str(ad) for ad in ads], "class": str(index)}
            for index, pages in enumerate(pages_by_class)
            for ads in pages
        ],
    )


@pytest.fixture(scope="module")
def converged_planner():
    """Plans all pairs of four ads from a state in the UCB phase. Ad 0 is best, and ad 3 worst."""
    base_ctrs = {0: 0.95, 1: 0.65, 2: 0.35, 3: 0.05}
    scenario = build_layout_scenario([list(combinations(range(4), 2))], base_ctrs, [1], 10_000)
    run = simulate(scenario, SORTUCB_SD, conditions=Conditions(batch=200))
    assert run.phases[-1][1] == "ucb"

    def build_plan(**catalog_changes):
        policy_input = PolicyInput(replace(World(scenario).catalog, **catalog_changes), run.counts)
        return SORTUCB_SD.plan(policy_input, run.state, np.random.default_rng(0))[0]

    return build_plan


def test_policy_sorts_and_then_converges_to_the_optimal_page_on_table_1():
    base_ctrs = {1: 0.5, 2: 0.98, 3: 0.26, 4: 0.74, 5: 0.02}
    scenario = build_layout_scenario(PAPER_TABLE_1, base_ctrs, [1, 0.95, 0.9, 0.6], 40_000)
    run = simulate(scenario, SORTUCB_SD, conditions=Conditions(batch=400))
    assert [phase for _, phase in run.phases] == ["sorting", "ucb"]
    assert run.final_pages == [World(scenario).best_page()] == [["2", "3", "4"]]


def test_eliminated_layout_is_served_when_its_dominators_are_ineligible(converged_planner):
    plan = converged_planner()
    assert set(select_pages(plan)) == {Page((0, 1), 1)}
    assert set(select_pages(plan, Request(candidates=(2, 3)))) == {Page((2, 3), 1)}


def test_pausing_an_ad_restores_the_best_layout_without_it(converged_planner):
    plan = converged_planner(active=np.array([False, True, True, True]))
    assert (plan.phase, set(select_pages(plan))) == ("ucb", {Page((1, 2), 1)})


def test_layout_of_a_new_class_is_explored_in_its_listed_order(converged_planner):
    plan = converged_planner(layouts=(Page((3, 0), 2), *converged_planner().catalog.layouts))
    assert select_pages(plan)[0] == Page((3, 0), 2)


def test_more_than_1000_ads_in_layouts_are_rejected():
    layouts = tuple(Page((ad,), 1) for ad in range(1001))
    with pytest.raises(UnsupportedCatalogError, match="at most 1000 ads"):
        SORTUCB_SD.validate_catalog(replace(Catalog.from_ad_count(1001, 1), layouts=layouts))
