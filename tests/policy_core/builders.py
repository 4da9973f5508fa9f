"""Builders and Hypothesis strategies for small catalogs, requests, counts and scenarios."""

from dataclasses import replace
from itertools import permutations

import numpy as np
from hypothesis import strategies as st

from policy_core.domain.catalog import EMPTY_PAGE, NO_AD, NO_LAYOUT_CLASS, Catalog, Page
from policy_core.domain.cells import Cells, Stratum, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.domain.request import DEFAULT_REQUEST, Request
lazy from policy_core.simulation import Scenario


def build_counts(impressions, clicks, round_count=None):
    """Build counts from two [ads, sizes] tables, all at position 0 and with no click delay."""
    impressions, clicks = np.asarray(impressions), np.asarray(clicks)
    ads, size_indices = np.indices(impressions.shape).reshape(2, -1)
    if round_count is None:
        round_count = int((impressions.ravel() / (size_indices + 1)).sum())
    cells = Cells(encode_cell_key(ads, NO_LAYOUT_CLASS, size_indices + 1, 0, Stratum().key))
    return Counts(cells, impressions.flatten(), clicks.flatten(), {Stratum(): round_count})


def build_expected_counts(ctrs, impressions):
    """Build counts whose clicks are the rounded expectations under `ctrs` [ads, sizes]."""
    impressions = np.broadcast_to(impressions, np.shape(ctrs))
    return build_counts(impressions, np.round(impressions * np.asarray(ctrs)).astype(int))


def build_scenario(base_ctrs, size_multipliers, horizon, **fields):
    """Build ads a, b, c, ... whose CTR at each size is base CTR times size multiplier."""
    ads = {
        chr(ord("a") + index): [ctr * multiplier for multiplier in size_multipliers]
        for index, ctr in enumerate(base_ctrs)
    }
    return Scenario(ads=ads, max_size=len(size_multipliers), horizon=horizon, **fields)


def unpack_pages(pages):
    """Convert `Pages` to a list of `Page`."""
    return [
        Page(tuple(ad for ad in row if ad != NO_AD), page_class)
        for row, page_class in zip(pages.ads.tolist(), pages.classes.tolist(), strict=True)
    ]


def select_pages(plan, request=DEFAULT_REQUEST):
    return unpack_pages(plan.select_pages(plan.action_space.restrict(request)))


def select_ad_sets(plan, request=DEFAULT_REQUEST):
    return {frozenset(page.ads) for page in select_pages(plan, request)}


def enumerate_feasible_pages(catalog, request):
    """List the feasible pages by brute force."""
    ads = [
        ad
        for ad in range(catalog.ad_count)
        if catalog.active[ad]
        and ad not in request.exclude
        and (request.candidates is None or ad in request.candidates)
    ]
    min_size = max(catalog.min_size, request.min_size)
    max_size = min(catalog.max_size, request.max_size)
    pages = [Page(page) for size in range(1, max_size + 1) for page in permutations(ads, size)]
    if catalog.layouts is not None:
        pages = [page for page in catalog.layouts if Page(page.ads) in pages]
    pages = [page for page in pages if len(page.ads) >= min_size]
    return pages + [EMPTY_PAGE] * (min_size == 0 or not pages)


@st.composite
def catalogs(draw, features=("sizes", "layouts", "cost_per_ad", "empty_page")):
    ad_count, max_size = draw(st.integers(1, 5)), draw(st.integers(1, 3))
    active_flags = st.sampled_from([True] * 4 + [False])
    catalog = replace(
        Catalog.from_ad_count(ad_count, max_size),
        active=np.array(draw(st.lists(active_flags, min_size=ad_count, max_size=ad_count))),
        min_size=draw(st.integers(0 if "empty_page" in features else 1, min(max_size, ad_count))),
        cost_per_ad=draw(st.sampled_from([0.0, 0.4])) if "cost_per_ad" in features else 0.0,
    )
    if "layouts" in features and ("sizes" not in features or draw(st.booleans())):
        ads, min_size = st.integers(0, ad_count - 1), max(catalog.min_size, 1)
        ad_tuples = st.lists(ads, min_size=min_size, max_size=max_size, unique=True).map(tuple)
        layout_ads = draw(st.lists(ad_tuples, min_size=1, max_size=8, unique=True))
        layouts = tuple(Page(ads, draw(st.integers(1, 2))) for ads in layout_ads)
        catalog = replace(catalog, layouts=layouts)
    return catalog


@st.composite
def requests(draw, catalog):
    min_size = draw(st.sampled_from([0, 0, 1, 2]))
    request = Request(min_size, draw(st.sampled_from([12, 12, max(min_size, 1), 2])))
    ads = tuple(ad for ad in catalog.active_ads.tolist() if draw(st.booleans()))
    return request._replace(**draw(st.sampled_from([{}, {"candidates": ads}, {"exclude": ads}])))
