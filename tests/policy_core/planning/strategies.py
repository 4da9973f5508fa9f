"""Hypothesis strategies for plans of every type and requests with every feature, and oracles."""

from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from policy_core.actions import get_action_space
from policy_core.domain.catalog import EMPTY_PAGE, NO_AD, NO_GROUP
from policy_core.domain.request_features import encode_contexts
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.plan import PriorityPlan, UniformPlan
from policy_core.planning.pruning import PruningBounds
from policy_core.planning.request_effects import RequestAdjustments
from policy_core.planning.request_validation import find_rule_conflict
from tests.policy_core.builders import catalogs, enumerate_feasible_pages, requests

SAMPLE_COUNT = 6
CTR_VARIANTS = ("ctr", "weighted", "shuffled", "effects")
CONTEXTS = [(("device", device),) for device in ("mobile", "desktop", None)]


class RandomEffects:
    """Random tables by context. Each eligible ad also multiplies all of the request's CTRs."""

    def __init__(self, catalog, rng, is_greedy=False):
        class_count, ad_count = get_action_space(catalog).class_count, catalog.ad_count
        self.by_ad = 0.5 + rng.random((7, SAMPLE_COUNT, ad_count + 1), dtype=np.float32)
        self.by_class = 0.5 + rng.random((7, SAMPLE_COUNT, class_count), dtype=np.float32)
        self.weights = np.append(rng.normal(0, ad_count**-0.5, ad_count) * catalog.active, 0)
        self.is_greedy = is_greedy

    def compute_adjustments(self, contexts, ads, predicted_ctrs, sample_indices, excluded_ads=None):
        rows = contexts.value_keys.sum(axis=1)[:, None] % 7
        by_ad = self.by_ad[rows[..., None], sample_indices[..., None], ads[:, None]]
        if predicted_ctrs is not None:
            by_ad *= np.nan_to_num(predicted_ctrs, nan=1)[:, None]
        levels = self.weights[ads].sum(axis=1)
        if excluded_ads is not None:
            levels = self.weights.sum() - self.weights[excluded_ads].sum(axis=1)
        by_class = self.by_class[rows, sample_indices] * np.exp(levels)[:, None, None]
        squared_bounds = self.by_ad[rows, 1, ads] / 50, self.by_class[rows[:, 0], 1] / 50
        return RequestAdjustments(by_ad, by_class, *squared_bounds, self.is_greedy)


def get_adjustments(plan, request):
    """Return the request's adjustments with one column for each ad, or None."""
    if not (plan.request_effects and request.has_features):
        return None
    ads, predictions = np.arange(plan.catalog.ad_count), np.full(plan.catalog.ad_count, np.nan)
    if request.predicted_ctrs:
        predictions[list(request.candidates)] = np.array(request.predicted_ctrs, dtype=float)
    excluded_ads = np.setdiff1d(ads, plan.action_space.restrict(request).ads)
    return plan.request_effects().compute_adjustments(
        encode_contexts([request.context]),
        ads[None],
        predictions[None],
        np.arange(SAMPLE_COUNT)[None],
        np.append(excluded_ads, NO_AD)[None],
    )


def compute_ad_rewards(plan, request, sample_index, page):
    class_index = (page.page_class or len(page.ads)) - 1
    scores = plan.ctrs[sample_index, class_index if plan.ctrs.shape[1] > 1 else 0].astype(float)
    bids = dict(zip(request.candidates or (), request.values or (), strict=False))
    scores *= [v if bids.get(ad) is None else bids[ad] for ad, v in enumerate(plan.catalog.values)]
    if adjustments := get_adjustments(plan, request):
        scores *= adjustments.ad_multipliers[0, sample_index]
        scores *= adjustments.class_multipliers[0, sample_index, class_index]
    rewards = scores[list(page.ads)] * plan.get_segment_multiplier(request)
    if plan.position_weights.size:
        rewards *= plan.position_weights[sample_index, class_index, : len(page.ads)]
    return rewards


def compute_net_reward(plan, request, sample_index, page):
    return (compute_ad_rewards(plan, request, sample_index, page) - plan.catalog.cost_per_ad).sum()


def enumerate_allowed_pages(catalog, request):
    """List the pages that also satisfy `pinned` and `max_per_group`, by brute force."""
    pages = []
    for page in enumerate_feasible_pages(catalog, request):
        groups = Counter(catalog.groups[list(page.ads)] if catalog.max_per_group else ())
        del groups[NO_GROUP]
        is_within_limit = all(count <= catalog.max_per_group for count in groups.values())
        if is_within_limit and page.ads[: len(request.pinned)] == request.pinned:
            pages.append(page)
    return pages or [EMPTY_PAGE]


@st.composite
def catalogs_with_groups(draw):
    catalog = draw(catalogs())
    if draw(st.booleans()):
        return catalog
    groups = np.array([draw(st.integers(NO_GROUP, 1)) for _ in range(catalog.ad_count)])
    return replace(catalog, groups=groups, max_per_group=draw(st.integers(1, 2)))


@st.composite
def requests_with_features(draw, catalog):
    """Draw requests whose rules may conflict."""
    request = draw(requests(catalog))._replace(context=draw(st.sampled_from([(), *CONTEXTS])))
    if request.candidates:
        for field, entries in ("values", [None, 0, 0.7, 3, 1e30]), ("predicted_ctrs", [None, 0.3]):
            if draw(st.booleans()):
                column = tuple(draw(st.sampled_from(entries)) for _ in request.candidates)
                request = request._replace(**{field: column})
    pinned = draw(st.permutations(range(catalog.ad_count)))[: draw(st.sampled_from([0, 0, 1, 2]))]
    return request._replace(pinned=tuple(pinned))


@st.composite
def valid_requests(draw, catalog):
    request = draw(requests_with_features(catalog))
    return request._replace(pinned=()) if find_rule_conflict(catalog, request) else request


@st.composite
def plans(draw, variants=("uniform", "priority", "pruned", *CTR_VARIANTS)):
    catalog, variant = draw(catalogs_with_groups()), draw(st.sampled_from(variants))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    if draw(st.booleans()):
        catalog = replace(catalog, values=2 * rng.random(catalog.ad_count))
    class_count = get_action_space(catalog).class_count
    action_count = len(catalog.layouts) if catalog.layouts else catalog.max_size
    ctrs = rng.random((SAMPLE_COUNT, draw(st.sampled_from([1, class_count])), catalog.ad_count))
    weights = 0.1 + rng.random((SAMPLE_COUNT, class_count, catalog.max_size))
    shuffle_keys = rng.random((SAMPLE_COUNT, catalog.max_size))
    effects = RandomEffects(catalog, rng)
    full_plan = CtrPlan(
        catalog, ctrs.astype(np.float32), weights, {(1, 2): 0.5}, request_effects=lambda: effects
    )
    ad_bounds = rng.random((class_count, catalog.ad_count))
    return {
        "uniform": UniformPlan(catalog),
        "priority": PriorityPlan(catalog, rng.random((SAMPLE_COUNT, action_count)), ctrs),
        "ctr": CtrPlan(catalog, ctrs),
        "weighted": CtrPlan(catalog, ctrs, weights),
        "shuffled": CtrPlan(catalog, ctrs, shuffle_keys=shuffle_keys),
        "effects": full_plan,
        "pruned": replace(full_plan, pruner=PruningBounds(ad_bounds, ad_bounds[:, 0] / 3)),
    }[variant]


@st.composite
def plans_and_requests(draw, *arguments):
    plan = draw(plans(*arguments))
    return plan, draw(valid_requests(plan.catalog))


@st.composite
def plans_and_batches(draw, *arguments):
    plan = draw(plans(*arguments))
    return plan, draw(st.lists(valid_requests(plan.catalog), min_size=2, max_size=6))
