"""The CTRs and best pages of one population of requests, with calibrated intervals."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policy_core.analysis.calibration import (
    ArmEvidence,
    compute_log_multiplicities,
    compute_reward_interval,
)
from policy_core.analysis.population import PopulationEffects
from policy_core.analysis.position_effects import estimate_position_effects
from policy_core.analysis.slot_model import SlotModel
from policy_core.domain.catalog import NO_AD, Page, Pages
from policy_core.numeric.arrays import Floats, Ints
from policy_core.numeric.intervals import Interval
from policy_core.planning.ctr_plan import CtrPlan

MAX_LIMIT_RATIO = 2.0
"""A page has enough evidence if both limits of its gross reward are within this factor of it."""
AD_CLICK_THRESHOLDS = (5, 20, 80)
"""A class's page is selected among the ads with so many observed or fitted clicks. The lowest
threshold that yields a page with enough evidence applies."""
_UNMEASURED_CTR_FACTOR = 1e-4


class PageEstimate(NamedTuple):
    page_class: int
    """A size or a layout class, numbered from 1."""
    page: Page
    net_reward: Interval
    has_evidence: bool


@dataclass(frozen=True, eq=False)
class PopulationEstimates:
    model: SlotModel
    evidence: ArmEvidence
    effects: PopulationEffects

    @cached_property
    def plan(self) -> CtrPlan:
        """The greedy plan for this population."""
        plan = self.model.mean_plan
        return replace(plan, ctrs=(plan.ctrs * self.effects.multipliers).astype(np.float32))

    @cached_property
    def best_pages(self) -> list[PageEstimate]:
        """The best page of each class that has a feasible page, in ascending order of class."""
        pages = self._find_best_pages(AD_CLICK_THRESHOLDS[0])
        for threshold in AD_CLICK_THRESHOLDS[1:]:
            if not all(page.has_evidence for page in pages):
                pages = [
                    other if other.has_evidence and not page.has_evidence else page
                    for page, other in zip(pages, self._find_best_pages(threshold), strict=True)
                ]
        return pages

    def _find_best_pages(self, min_click_count: int) -> list[PageEstimate]:
        is_measured = np.maximum(*self.evidence) >= min_click_count
        factors = np.where(is_measured, np.float32(1), np.float32(_UNMEASURED_CTR_FACTOR))
        pages = replace(self.plan, ctrs=self.plan.ctrs * factors).best_pages_by_class
        rewards = self.plan.compute_position_rewards(pages)
        shared_variances, _ = self.model.cell_fit.compute_page_variances(pages, rewards)
        return [
            self._estimate_page(pages, index, rewards[index], float(shared_variances[index]))
            for index in range(len(rewards))
        ]

    def compute_ctrs(self, class_index: int) -> Floats:  # [ads]
        """Return the fitted CTRs at the geometric mean of the class's position weights."""
        effects, _ = estimate_position_effects(self.model.cell_fit, class_index)
        weight = self.plan.position_weights[0, class_index, 0] * np.exp(effects.mean())
        return np.asarray(self.plan.ctrs[0, class_index] * weight, dtype=float)

    def estimate_ctrs(self, class_index: int, ads: Ints) -> list[Interval]:
        """Return `compute_ctrs` of `ads`, with limits that hold when they are listed by rank."""
        ctrs, (clicks, fitted_clicks) = self.compute_ctrs(class_index), self.evidence
        _, position_variances = estimate_position_effects(self.model.cell_fit, class_index)
        log_variances = self.effects.log_variances[class_index] + position_variances.mean()
        multiplicities = self._compute_log_multiplicities(class_index, ads, is_page=False)
        intervals = (
            compute_reward_interval(
                ctrs[[ad]],
                clicks[class_index, [ad]],
                fitted_clicks[class_index, [ad]],
                multiplicity,
                float(log_variances[ad]),
            )
            for ad, multiplicity in zip(ads.tolist(), multiplicities.tolist(), strict=True)
        )
        return [interval.cap(1.0) for interval in intervals]

    def _estimate_page(
        self, pages: Pages, index: int, position_rewards: Floats, shared_variance: float
    ) -> PageEstimate:
        catalog, class_index = self.model.catalog, int(pages.class_indices[index])
        ads = pages.ads[index][pages.ads[index] != NO_AD]
        clicks, fitted_clicks = (column[class_index, ads] for column in self.evidence)
        multiplicity = self._compute_log_multiplicities(class_index, ads, is_page=True).sum()
        if catalog.layouts:
            multiplicity = min(
                multiplicity, np.log((catalog.layout_classes == class_index + 1).sum())
            )
        log_variance = shared_variance + self.effects.log_variances[class_index, ads].mean()
        gross_reward = compute_reward_interval(
            position_rewards[: len(ads)].astype(float),
            clicks,
            fitted_clicks,
            float(multiplicity),
            float(log_variance),
        )
        value, low, high = gross_reward
        has_evidence = high / MAX_LIMIT_RATIO <= value <= low * MAX_LIMIT_RATIO
        # The log-linear model can predict a CTR above 1, so a reward is capped at the click value.
        gross_reward = gross_reward.cap(float(catalog.values[ads].sum()))
        return PageEstimate(
            class_index + 1,
            Page(tuple(ads.tolist()), int(pages.classes[index])),
            gross_reward.subtract(catalog.cost_per_ad * len(ads)),
            has_evidence,
        )

    def _compute_log_multiplicities(self, class_index: int, ads: Ints, *, is_page: bool) -> Floats:
        catalog, (clicks, fitted_clicks) = self.model.catalog, self.evidence
        return compute_log_multiplicities(
            clicks[class_index],
            fitted_clicks[class_index],
            self.plan.ctrs[0, class_index],
            catalog.values * catalog.active,
            ads,
            is_page=is_page,
        )

    def select_best_page(self) -> PageEstimate | None:
        """Return the best page that has enough evidence, which may be the empty page.

        None if there is no such page, or if a page without enough evidence looks clearly better.
        """
        pages = self.best_pages
        best = max(
            (page for page in pages if page.has_evidence),
            key=lambda page: page.net_reward.value,
            default=None,
        )
        allows_empty = self.model.catalog.min_size == 0 or not pages
        if allows_empty and all(page.net_reward.value < 0 for page in pages):
            is_certain = best is not None or all(page.net_reward.high < 0 for page in pages)
            return PageEstimate(0, Page(()), Interval(0.0, 0.0, 0.0), True) if is_certain else None
        if best is None or (allows_empty and best.net_reward.value < 0):
            return None
        return None if any(page.net_reward.low > best.net_reward.high for page in pages) else best
