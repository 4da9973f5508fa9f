"""Propensities, and the agreement of the scalar and vectorised samplers with them."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from policy_core.domain.catalog import Catalog
from policy_core.domain.request import Request
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.pruning import PruningBounds
from policy_core.planning.sampling import (
    PageDistribution,
    sample_page_counts,
    sample_pages,
    sample_request_pages,
)
from tests.policy_core.builders import unpack_pages
from tests.policy_core.planning.strategies import (
    CONTEXTS,
    SAMPLE_COUNT,
    RandomEffects,
    enumerate_allowed_pages,
    plans_and_batches,
    plans_and_requests,
)


def assert_frequencies(observed_counts, probabilities):
    assert set(+observed_counts) <= set(probabilities)
    for outcome, probability in probabilities.items():
        result = binomtest(observed_counts[outcome], observed_counts.total(), probability)
        assert result.pvalue > 1e-6


def compute_propensities(distribution):
    feasible = distribution.feasible
    pages = enumerate_allowed_pages(feasible.catalog, feasible.request)
    return {page: distribution.attach_propensities(page).propensity for page in pages}


@settings(max_examples=120)
@given(plans_and_requests(), st.sampled_from([0, 0.3, 1]))
def test_propensities_sum_to_one_and_to_their_marginals(plan_and_request, holdout):
    distribution = PageDistribution(*plan_and_request, holdout)
    propensities = compute_propensities(distribution)
    assert sum(propensities.values()) == pytest.approx(1)
    cell_probabilities = Counter()
    for (ads, page_class), propensity in propensities.items():
        for cell in enumerate(ads):
            cell_probabilities[cell, page_class, len(ads)] += propensity
    for page in propensities:
        ads, page_class = page
        expected = [cell_probabilities[cell, page_class, len(ads)] for cell in enumerate(ads)]
        assert distribution.attach_propensities(page).marginals == pytest.approx(expected)


@settings(max_examples=25)
@given(plans_and_requests())
def test_scalar_sample_frequencies_match_propensities(plan_and_request):
    distribution, rng = PageDistribution(*plan_and_request, holdout_share=0.3), Random(0)
    samples = [distribution.sample_page(rng) for _ in range(1500)]
    propensities = compute_propensities(distribution)
    assert_frequencies(Counter(sample.page for sample in samples), propensities)
    assert_frequencies(Counter(sample.holdout for sample in samples), {True: 0.3, False: 0.7})
    assert all(sample.propensity == propensities[sample.page] for sample in samples)


@given(plans_and_requests(["uniform"]))
def test_vectorised_uniform_frequencies_match_the_holdout_distribution(plan_and_request):
    plan, request = plan_and_request
    feasible = plan.action_space.restrict(request)
    sampled_pages = unpack_pages(feasible.sample_uniform_pages(3000, np.random.default_rng(0)))
    pages = enumerate_allowed_pages(plan.catalog, request)
    propensities = {page: feasible.compute_uniform_propensity(page) for page in pages}
    assert_frequencies(Counter(sampled_pages), propensities)


@settings(max_examples=25)
@given(plans_and_requests())
def test_vectorised_sample_frequencies_match_propensities(plan_and_request):
    plan, request = plan_and_request
    distribution, rng = PageDistribution(plan, request), np.random.default_rng(0)
    propensities = compute_propensities(distribution)
    pages = sample_pages(plan, distribution.feasible, 1500, rng)
    assert_frequencies(Counter(unpack_pages(pages)), propensities)

    pages, serve_counts = sample_page_counts(plan, distribution.feasible, 1500, rng)
    observed_counts = Counter()
    for page, serve_count in zip(unpack_pages(pages), serve_counts.tolist(), strict=True):
        observed_counts[page] += serve_count
    assert observed_counts.total() == 1500
    assert_frequencies(observed_counts, propensities)


@given(plans_and_batches(), st.sampled_from([0, 0.5]))
def test_a_batch_gets_the_propensities_of_its_requests_alone(plan_and_batch, holdout):
    plan, requests = plan_and_batch
    samples = sample_request_pages(plan, requests, holdout, Random(0))
    for request, sample in zip(requests, samples, strict=True):
        distribution = PageDistribution(plan, request, holdout)
        assert sample.page in enumerate_allowed_pages(plan.catalog, request)
        assert sample == distribution.attach_propensities(sample.page, holdout=sample.holdout)


@pytest.mark.parametrize(("max_per_group", "holdout"), [(1, 0.3), (2, 0.3), (2, 1.0)])
def test_frequencies_match_propensities_under_all_features_together(max_per_group, holdout):
    rng, groups = np.random.default_rng(0), np.array([0, 0, 0, 0, 1, 1, 1, -1, 2])
    catalog = Catalog(
        np.ones(9, bool),
        1 + rng.random(9),
        4,
        cost_per_ad=0.5,
        groups=groups,
        max_per_group=max_per_group,
    )
    effects, bounds = RandomEffects(catalog, rng), PruningBounds(rng.random((4, 9)), rng.random(4))
    ctrs = rng.random((SAMPLE_COUNT, 4, 9), dtype=np.float32)
    plan = CtrPlan(catalog, ctrs, pruner=bounds, request_effects=lambda: effects)
    bids, predictions = (0, 2, None, 1) * 2, (0.5, None) * 4
    request = Request(0, 4, tuple(range(8)), (), CONTEXTS[0], bids, predictions, pinned=(1,))
    samples = sample_request_pages(plan, [request] * 5000, holdout, Random(0))
    propensities = compute_propensities(PageDistribution(plan, request, holdout))
    assert sum(propensities.values()) == pytest.approx(1)
    assert all(sample.propensity == propensities[sample.page] for sample in samples)
    assert_frequencies(Counter(sample.page for sample in samples), propensities)
    cells = [
        ((len(sample.page.ads), *cell), marginal)
        for sample in samples
        for cell, marginal in zip(enumerate(sample.page.ads), sample.marginals, strict=True)
    ]
    for (_, marginal), count in Counter(cells).items():
        assert binomtest(count, len(samples), marginal).pvalue > 1e-6
