"""A slot's best pages and ad ranking, as a deterministic function of its counts and observations.

CTRs and rewards refer to the size range with the most traffic, and are averaged over all requests,
whichever ads they allowed. Intervals are 95%; see `calibration`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from policy_core.analysis.calibration import compute_arm_evidence
from policy_core.analysis.estimates import PageEstimate, PopulationEstimates
from policy_core.analysis.order_test import OrderTestResult, run_order_test
from policy_core.analysis.population import compute_population_effects
from policy_core.analysis.position_effects import estimate_position_effects
from policy_core.analysis.slot_model import SlotModel, fit_slot_model
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations
from policy_core.domain.request import Context
from policy_core.numeric.arrays import Ints
from policy_core.numeric.intervals import Interval

MAX_RANKED_ADS = 100
"""Only the top ads get intervals, so that a summary's size does not grow with the slot's."""


class AdRanking(NamedTuple):
    """Active ads by descending CTR times value, with their CTR at one class's mean position."""

    page_class: int
    """The size or layout class of the best page, or else that with the highest net reward."""
    ads: Ints  # [active ads]
    ctrs: list[Interval]
    """Of the first MAX_RANKED_ADS ads."""


class ClassSummary(NamedTuple):
    page_class: int
    """A size or a layout class, numbered from 1."""
    best_page: Page
    net_reward: Interval
    """Value minus cost of `best_page` per decision; expected clicks if there are no prices."""
    position_multipliers: list[Interval]
    """The CTR at each position relative to the first position."""
    has_evidence: bool
    """If False, `best_page` must not be recommended."""
    ad_impressions: list[int]
    """Of each ad of `best_page`, in this class."""
    logged_page_count: float
    """Of all the pages of this class; fractional if a log has only some of their positions."""
    logged_click_count: int


@dataclass(frozen=True, eq=False)
class SlotSummary:
    best_page: Page | None
    """None if the evidence is too little to name one."""
    best_net_reward: Interval | None
    ad_ranking: AdRanking
    classes: list[ClassSummary]
    """The classes that have a feasible page, in ascending order."""
    order_test: OrderTestResult
    estimates: PopulationEstimates


def summarize_counts(
    catalog: Catalog, counts: Counts, observations: Observations | None = None
) -> SlotSummary:
    """Fit the model and summarize the fit."""
    return summarize_model(fit_slot_model(catalog, counts, observations))


def summarize_model(model: SlotModel, context: Context = ()) -> SlotSummary:
    """Summarize `model` for the requests that match `context`. Counts are those of all requests."""
    effects = compute_population_effects(model, context)
    estimates = PopulationEstimates(model, compute_arm_evidence(model), effects)
    best = estimates.select_best_page()
    ranked_page = best if best and best.page.ads else None
    ranked_page = ranked_page or max(
        estimates.best_pages, key=lambda page: page.net_reward.value, default=None
    )
    return SlotSummary(
        best.page if best else None,
        best.net_reward if best else None,
        _rank_ads(estimates, ranked_page.page_class if ranked_page else 1),
        _summarize_classes(model, estimates.best_pages),
        run_order_test(model.catalog, model.counts, model.exposure_multipliers),
        estimates,
    )


def _summarize_classes(model: SlotModel, pages: list[PageEstimate]) -> list[ClassSummary]:
    counts, sum_column = model.counts, model.mean_plan.action_space.sum_by_ad_and_class
    impressions = sum_column(counts.cells, counts.impressions).astype(int)  # [ads, classes]
    page_counts = sum_column(counts.cells, counts.impressions / counts.cells.size).sum(axis=0)
    click_counts = sum_column(counts.cells, counts.clicks).sum(axis=0)
    summaries = []
    for page_class, page, net_reward, has_evidence in pages:
        effects, variances = estimate_position_effects(model.cell_fit, page_class - 1)
        multipliers = np.exp(effects).tolist()
        summaries.append(
            ClassSummary(
                page_class,
                page,
                net_reward,
                list(map(Interval.from_log_normal, multipliers, variances.tolist(), strict=True)),
                has_evidence,
                impressions[list(page.ads), page_class - 1].tolist(),
                round(float(page_counts[page_class - 1]), 3),
                int(click_counts[page_class - 1]),
            )
        )
    return summaries


def _rank_ads(estimates: PopulationEstimates, page_class: int) -> AdRanking:
    catalog = estimates.model.catalog
    scores = estimates.compute_ctrs(page_class - 1) * catalog.values
    ads = catalog.active_ads[np.argsort(-scores[catalog.active_ads], kind="stable")]
    return AdRanking(page_class, ads, estimates.estimate_ctrs(page_class - 1, ads[:MAX_RANKED_ADS]))
