"""The conditions under which a page class is pruned."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.request import Request
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.pruning import PruningBounds
from tests.policy_core.builders import catalogs, enumerate_feasible_pages, requests, select_pages

LAYOUTS = (Page((0,), 1), Page((1,), 1), Page((1, 2), 2))
parametrize_layouts = pytest.mark.parametrize("layouts", [None, LAYOUTS], ids=["sizes", "layouts"])


def build_pruned_plan(ad_bound, class_bound=0.0, sampled_score=0.6, **catalog_fields):
    """Ad 0 scores 1 at size 1. At size 2, ads 1 and 2 score 0.4, or `sampled_score` in sample 1."""
    scores = np.array([[[1, 0.5, 0.5], [0.1, score, score]] for score in (0.4, sampled_score)])
    pruner = PruningBounds(np.full((2, 3), ad_bound), np.full(2, class_bound))
    catalog = replace(Catalog.from_ad_count(3, 2), **catalog_fields)
    return CtrPlan(catalog, scores, np.ones((2, 2, 2)), pruner=pruner)


def select_sampled_size(plan):
    return len(select_pages(plan)[1].ads)


@parametrize_layouts
@pytest.mark.parametrize(
    ("ad_bound", "class_bound", "expected_size"),
    [(0.35, 0, 1), (0.36, 0, 2), (0, 0.24, 1), (0, 0.26, 2), (0.3, 0.13, 1), (0.3, 0.14, 2)],
)
def test_class_is_pruned_unless_bounds_in_quadrature_cover_reward_gap(
    layouts, ad_bound, class_bound, expected_size
):
    plan = build_pruned_plan(ad_bound, class_bound, layouts=layouts)
    assert select_sampled_size(plan) == expected_size


@parametrize_layouts
def test_reward_gap_includes_cost_per_ad(layouts):
    assert select_sampled_size(build_pruned_plan(0.36, layouts=layouts, cost_per_ad=0.01)) == 1


@parametrize_layouts
@pytest.mark.parametrize(("min_size", "expected_size"), [(1, 2), (0, 0)])
def test_upper_bound_must_reach_zero_if_empty_page_is_feasible(layouts, min_size, expected_size):
    """Size 1 has a net reward of -0.1. Size 2 has an upper bound of -0.04, and a high sample."""
    plan = build_pruned_plan(0, 1.7, 5, layouts=layouts, cost_per_ad=1.1, min_size=min_size)
    assert select_sampled_size(plan) == expected_size


@parametrize_layouts
@pytest.mark.parametrize("page_request", [Request(min_size=2), Request(exclude=(0,))])
def test_greedy_class_is_determined_per_request(layouts, page_request):
    pages = select_pages(build_pruned_plan(0.0, layouts=layouts), page_request)
    assert {frozenset(page.ads) for page in pages} == {frozenset({1, 2})}


@given(st.data(), st.integers(0, 999))
def test_pruning_keeps_pages_feasible_and_greedy_class_unchanged(data, seed):
    catalog, rng = data.draw(catalogs()), np.random.default_rng(seed)
    request, class_count = data.draw(requests(catalog)), get_action_space(catalog).class_count
    ctrs = rng.random((8, class_count, catalog.ad_count))
    plan = CtrPlan(catalog, ctrs, 0.1 + rng.random((8, class_count, catalog.max_size)))
    bounds = rng.random((class_count, catalog.ad_count)) / 2
    pruned_plan = replace(plan, pruner=PruningBounds(bounds, bounds[:, 0]))
    pages, pruned_pages = select_pages(plan, request), select_pages(pruned_plan, request)
    classes = [page.page_class or len(page.ads) for page in pages]
    assert set(pruned_pages) <= set(enumerate_feasible_pages(catalog, request))
    assert all(
        page == pruned_page
        for page, pruned_page, page_class in zip(pages, pruned_pages, classes, strict=True)
        if page_class == classes[0]
    )
