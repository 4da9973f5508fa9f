"""Seeded logs of pages of up to three ads, with known CTRs, for the coverage of intervals."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.domain.catalog import Catalog, Page, Pages
from policy_core.domain.cells import Cells, Stratum, encode_page_cells
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations, merge_observations
from policy_core.domain.request import DEFAULT_REQUEST, Request
from policy_core.domain.request_features import build_request_observations
from policy_core.numeric.arrays import Floats, Ints

SIZE_MULTIPLIERS, POSITION_WEIGHTS = np.array([1, 0.85, 0.7]), np.array([1, 0.8, 0.65])
MAX_SIZE = 3


class Audience(NamedTuple):
    request: Request
    page_count: int
    click_multiplier: float
    ad_shares: Floats  # [ads], the logger's relative frequencies


class KnownLog(NamedTuple):
    catalog: Catalog
    counts: Counts
    observations: Observations | None
    ctrs: Floats  # [ads], alone on a page, averaged over all requests
    regret: float
    served: list[tuple[Request, Ints]]
    """Each audience's request, and its pages as [pages, MAX_SIZE]."""

    def compute_reward(self, page: Page) -> float:
        size = len(page.ads)
        return float(
            SIZE_MULTIPLIERS[size - 1] * self.ctrs[list(page.ads)] @ POSITION_WEIGHTS[:size]
        )


def sample_log(ctrs: Floats, audiences: list[Audience], rng: Generator) -> KnownLog:
    """Sample pages of uniformly random size, and their clicks."""
    keys, clicks, request_indices, regret, served = [], [], [], 0.0, []
    decisions: Counter[Stratum] = Counter()
    for index, (request, page_count, multiplier, ad_shares) in enumerate(audiences):
        ads, stratum = _sample_pages(ad_shares, page_count, rng), Stratum.from_request(request)
        cells = Cells(encode_page_cells(Pages(ads, np.zeros(page_count, int)), stratum.key)[1])
        weights = multiplier * SIZE_MULTIPLIERS[cells.size - 1] * POSITION_WEIGHTS[cells.position]
        top_ctrs = np.sort(ctrs[ad_shares > 0])[::-1][:MAX_SIZE]
        best_reward = multiplier * (SIZE_MULTIPLIERS * (top_ctrs * POSITION_WEIGHTS).cumsum()).max()
        regret += page_count * best_reward - weights @ ctrs[cells.ad]
        keys.append(cells.keys)
        clicks.append(rng.random(len(cells)) < weights * ctrs[cells.ad])
        request_indices.append(np.full(len(cells), index))
        decisions[stratum] += page_count
        served.append((request, ads))
    all_keys, all_clicks = np.concatenate(keys), np.concatenate(clicks).astype(int)
    cell_keys, rows = np.unique(all_keys, return_inverse=True)
    click_counts = np.bincount(rows, all_clicks).astype(int)
    counts = Counts(Cells(cell_keys), np.bincount(rows), click_counts, decisions)
    requests, observations = [audience.request for audience in audiences], None
    if any(request.has_features for request in requests):
        impressions = np.ones(len(all_keys))
        unmerged = build_request_observations(
            requests, np.concatenate(request_indices), all_keys, impressions, all_clicks, 0.0
        )
        observations = merge_observations([unmerged], None)
    _, page_counts, multipliers, _ = zip(*audiences, strict=True)
    mean_ctrs = ctrs * np.average(multipliers, weights=page_counts)
    catalog = Catalog.from_ad_count(len(ctrs), MAX_SIZE)
    return KnownLog(catalog, counts, observations, mean_ctrs, float(regret), served)


def _sample_pages(ad_shares: Floats, page_count: int, rng: Generator) -> Ints:
    ads = np.zeros((page_count, MAX_SIZE), dtype=np.int64)
    while (is_invalid := (ads == np.roll(ads, 1, axis=1)).any(axis=1)).any():
        shape = is_invalid.sum(), MAX_SIZE
        ads[is_invalid] = rng.choice(len(ad_shares), shape, p=ad_shares / ad_shares.sum())
    return np.where(np.arange(MAX_SIZE) <= rng.integers(MAX_SIZE, size=(page_count, 1)), ads, -1)


def _sample_ctrs(ad_count: int, median: float, rng: Generator) -> Floats:
    return np.asarray(np.minimum(median * rng.lognormal(0, 0.6, ad_count), 0.3))


def sample_equal_log(rng: Generator) -> KnownLog:
    return sample_log(
        np.full(2000, 0.1), [Audience(DEFAULT_REQUEST, 20_000, 1, np.ones(2000))], rng
    )


def sample_log_normal_log(rng: Generator) -> KnownLog:
    audience = Audience(DEFAULT_REQUEST, 100_000, 1, np.ones(200))
    return sample_log(_sample_ctrs(200, 0.04, rng), [audience], rng)


def sample_long_tail_log(rng: Generator) -> KnownLog:
    """Impressions follow Zipf's law."""
    audience = Audience(DEFAULT_REQUEST, 100_000, 1, 1 / np.arange(3, 10_003))
    return sample_log(_sample_ctrs(10_000, 0.04, rng), [audience], rng)


def sample_targeted_log(rng: Generator) -> KnownLog:
    """A quarter of the requests click three times as often, and only they allow ads 20 to 29."""
    audiences = [
        Audience(
            Request(candidates=tuple(range(count))), pages, multiplier, np.arange(30.0) < count
        )
        for count, pages, multiplier in [(20, 45_000, 1), (30, 15_000, 3)]
    ]
    return sample_log(_sample_ctrs(30, 0.03, rng), audiences, rng)


LOG_SAMPLERS: dict[str, Callable[[Generator], KnownLog]] = {
    "equal": sample_equal_log,
    "log-normal": sample_log_normal_log,
    "long-tail": sample_long_tail_log,
    "targeted": sample_targeted_log,
}
