"""A large catalog is scored on a shortlist, which must not change any page."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policy_core.domain.catalog import NO_GROUP, Catalog
from policy_core.domain.request import Request
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.pruning import PruningBounds
from tests.policy_core.builders import select_pages
from tests.policy_core.planning.strategies import CONTEXTS, RandomEffects


@given(
    seed=st.integers(0, 999),
    excluded_count=st.integers(1, 140),
    class_count=st.sampled_from([1, 4]),
    max_per_group=st.sampled_from([None, 1, 2]),
    group_count=st.sampled_from([2, 5, 100]),
    pinned_count=st.integers(0, 1),
)
def test_excluding_top_ads_equals_listing_the_others_as_candidates(
    *, seed, excluded_count, class_count, max_per_group, group_count, pinned_count
):
    rng = np.random.default_rng(seed)
    catalog = Catalog(rng.random(900) < 0.9, 1 + rng.random(900) / 9, 4, cost_per_ad=0.3)
    groups = rng.integers(NO_GROUP * (seed % 2), group_count, 900)
    catalog = replace(catalog, groups=groups, max_per_group=max_per_group)
    ctrs = rng.random(900) ** 20 + rng.random((6, class_count, 900)) / 20
    effects = RandomEffects(catalog, rng)
    bounds = PruningBounds(rng.random((4, 900)) / 9, rng.random(4) / 9) if seed % 3 else None
    plan = CtrPlan(
        catalog, ctrs, 0.5 + rng.random((6, 4, 4)), pruner=bounds, request_effects=lambda: effects
    )
    ranked_ads = catalog.active_ads[np.argsort(-ctrs[0, 0, catalog.active_ads])].tolist()
    requests, expected = [], []
    for index, context in enumerate(CONTEXTS):
        request = Request(context=context, pinned=tuple(ranked_ads[150 + index :][:pinned_count]))
        if index == 1:
            request = request._replace(pinned=tuple(ranked_ads[excluded_count:][:pinned_count]))
        excluded_ads = ranked_ads[index:excluded_count] + ranked_ads[200 : 200 + index]
        candidates = tuple(sorted(set(ranked_ads) - set(excluded_ads)))
        expected.append(plan.select_request_pages([request._replace(candidates=candidates)]).ads[0])
        requests.append(request._replace(exclude=tuple(excluded_ads)))
    for _ in ("a full scan", "the shortlists of contexts that recur"):
        assert np.array_equal(plan.select_request_pages(requests).ads, expected)
    assert np.array_equal(plan.select_request_pages(requests[:1] * 2).ads, expected[:1] * 2)


def test_excluding_a_few_ads_scores_only_a_shortlist():
    ctrs = np.random.default_rng(0).random(10_000) * np.ones((6, 4, 1))
    plan = CtrPlan(Catalog.from_ad_count(10_000, 4), ctrs)
    ranked_ads = np.argsort(-ctrs[0, 0]).tolist()
    request = Request(exclude=tuple(ranked_ads[:20]))
    [(_, batch)] = plan.build_batches([request])
    assert (batch.ads.size, batch.shortlist_width) == (1, 24)
    assert select_pages(plan, request)[0].ads == tuple(ranked_ads[20:24])
