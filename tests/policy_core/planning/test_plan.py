"""Page selection, compared with brute force."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from policy_core.domain.catalog import Catalog, Page, Pages
from policy_core.domain.request import Request
from policy_core.planning import plan as plan_module
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.request_rewards import compute_request_rewards, find_best_request_pages
from tests.policy_core.builders import select_pages, unpack_pages
from tests.policy_core.planning.strategies import (
    CONTEXTS,
    CTR_VARIANTS,
    SAMPLE_COUNT,
    RandomEffects,
    compute_ad_rewards,
    compute_net_reward,
    enumerate_allowed_pages,
    get_adjustments,
    plans_and_batches,
    plans_and_requests,
)


def split_by_request(pages):
    return [unpack_pages(Pages(ads, classes)) for ads, classes in zip(*pages, strict=True)]


@settings(max_examples=150)
@given(plans_and_batches(CTR_VARIANTS))
def test_each_sample_selects_the_allowed_page_with_the_highest_net_reward(plan_and_batch):
    plan, requests = plan_and_batch
    selections = split_by_request(plan.select_request_pages(requests))
    for request, pages in zip(requests, selections, strict=True):
        allowed_pages = enumerate_allowed_pages(plan.catalog, request)
        assert set(pages) <= set(allowed_pages)
        for index in (0, SAMPLE_COUNT - 1):
            best = max(compute_net_reward(plan, request, index, page) for page in allowed_pages)
            reward = compute_net_reward(plan, request, index, pages[index])
            assert reward == pytest.approx(best, rel=1e-4, abs=1e-4)


@given(plans_and_batches(("priority", "pruned", "shuffled")))
def test_a_page_depends_on_neither_the_batch_nor_its_chunks_nor_the_other_samples(plan_and_batch):
    plan, requests = plan_and_batch
    expected = [select_pages(plan, request) for request in requests] * 40
    assert split_by_request(plan.select_request_pages(requests * 40)) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan_module, "_MAX_CHUNK_ELEMENTS", 1000)
        for rows, batch in plan.build_batches(requests * 5):
            samples = rows % SAMPLE_COUNT
            pages = split_by_request(plan.select_batch_pages(batch, samples[:, None]))
            assert pages == [[expected[row][row % SAMPLE_COUNT]] for row in rows]


@settings(max_examples=100)
@given(plans_and_requests(["pruned"]))
def test_a_pruned_plan_selects_the_best_page_whose_bound_reaches_the_greedy_page(plan_and_request):
    plan, request = plan_and_request
    if max(filter(None, request.values or ()), default=0) > 1e9:
        request = request._replace(values=None)  # rounding would decide between equal rewards
    adjustments, selected_pages = get_adjustments(plan, request), select_pages(plan, request)
    pages = [page for page in enumerate_allowed_pages(plan.catalog, request) if page.ads]
    if not pages:
        return

    def compute_upper_bound(page):
        index, ads = (page.page_class or len(page.ads)) - 1, list(page.ads)
        ad_squares = plan.pruner.relative_ad_bounds[index, ads] ** 2
        class_square = plan.pruner.relative_class_bounds[index] ** 2
        if adjustments:
            ad_squares += adjustments.squared_ad_bounds[0, ads]
            class_square += adjustments.squared_class_bounds[0, index]
        rewards = compute_ad_rewards(plan, request, 0, page)
        bound = np.sqrt(rewards**2 @ ad_squares + rewards.sum() ** 2 * class_square)
        return compute_net_reward(plan, request, 0, page) + bound

    greedy_page = max(pages, key=lambda page: compute_net_reward(plan, request, 0, page))
    greedy_class = greedy_page.page_class or len(greedy_page.ads)
    allows_empty = plan.action_space.restrict(request).allows_empty
    threshold = max([compute_net_reward(plan, request, 0, greedy_page), *[0] * allows_empty])
    for page in selected_pages:
        is_other_class = page.ads and (page.page_class or len(page.ads)) != greedy_class
        if is_other_class and plan.catalog.layouts:
            assert compute_upper_bound(page) >= threshold - 1e-4
        elif is_other_class:  # the bound is that of the page in the first sample's position order
            orders = [other for other in pages if set(other.ads) == set(page.ads)]
            assert max(map(compute_upper_bound, orders)) >= threshold - 1e-4
    assert selected_pages[0] == select_pages(replace(plan, pruner=None), request)[0]


@given(plans_and_batches(CTR_VARIANTS))
def test_request_rewards_are_those_of_the_first_sample(plan_and_batch):
    plan, requests = plan_and_batch
    pages, rewards = find_best_request_pages(plan, requests)
    assert unpack_pages(pages) == [select_pages(plan, request)[0] for request in requests]
    other_pages = Pages(pages.ads[::-1], pages.classes[::-1])  # their ads need not be eligible
    other_rewards = compute_request_rewards(plan, requests, other_pages)
    for page_array, actual in (pages, rewards), (other_pages, other_rewards):
        pairs = zip(requests, unpack_pages(page_array), strict=True)
        expected = [compute_net_reward(plan, request, 0, page) for request, page in pairs]
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("bids", "cost_per_ad", "expected_ads"),
    [
        ((None, None, None), 0, (0, 1)),
        ((0, None, None), 0, (1, 2)),
        ((0, 0, 0), 0, (0,)),
        ((0, 0, 0), 0.01, ()),
        ((0, 0, 1), 0.01, (2,)),
        ((1, 2, 1e300), 0, (2,)),
        ((1, 2, 1e4), 0, (2, 1)),
    ],
)
def test_zero_huge_and_missing_bids(bids, cost_per_ad, expected_ads):
    catalog = replace(Catalog.from_ad_count(3, 2), min_size=0, cost_per_ad=cost_per_ad)
    plan = CtrPlan(catalog, np.array([[[0.3, 0.2, 0.1]]], dtype=np.float32))
    assert select_pages(plan, Request(candidates=(0, 1, 2), values=bids)) == [Page(expected_ads)]


def test_greedy_adjustments_select_the_first_samples_page_in_every_sample():
    catalog, rng = Catalog.from_ad_count(9, 3), np.random.default_rng(0)
    effects, request = RandomEffects(catalog, rng), Request(context=CONTEXTS[0])
    plan = CtrPlan(catalog, rng.random((SAMPLE_COUNT, 3, 9)), request_effects=lambda: effects)
    pages, effects.is_greedy = select_pages(plan, request), True
    assert len(set(pages)) > 1
    assert select_pages(plan, request) == pages[:1] * SAMPLE_COUNT


def test_top_ads_are_selected_from_a_large_catalog():
    ctrs = np.random.default_rng(0).random((SAMPLE_COUNT, 1, 3000))
    pages = select_pages(CtrPlan(Catalog.from_ad_count(3000, 4), ctrs))
    assert [page.ads for page in pages] == [tuple(np.argsort(-row[0])[:4]) for row in ctrs]
