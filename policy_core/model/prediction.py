"""Predictions of a fitted model: cell CTRs, the mean plan, and the variance of page rewards."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from policy_core.actions import get_action_space
from policy_core.domain.catalog import NO_AD, Catalog, Pages
from policy_core.domain.cells import Segment
from policy_core.model.design_index import DesignIndex
from policy_core.model.posterior import Effects, Posterior
from policy_core.numeric.arrays import Floats
from policy_core.planning.ctr_plan import CtrPlan


@dataclass(frozen=True, eq=False)
class ModelFit:
    catalog: Catalog
    design_index: DesignIndex
    posterior: Posterior
    mean: Effects

    @property
    def reference_segment_effect_index(self) -> int:
        """The index, among the shared effects, of the size range with most impressions."""
        index = self.design_index
        return int(index.design.segment_effect_indices[0, index.reference_segment_index])

    @cached_property
    def segment_multipliers(self) -> dict[Segment, float]:
        """The CTR of each request segment, relative to the reference segment."""
        index = self.design_index
        effects = self.mean.shared_effects[index.design.segment_effect_indices[0]]
        multipliers = np.exp(effects - effects[index.reference_segment_index]).tolist()
        return dict(zip(index.segments, multipliers, strict=False))

    def predict_cell_ctrs(self) -> Floats:  # [cells]
        """Return each cell's expected CTR, averaged over the uncertainty of its ad effect."""
        ad_effects = self.mean.ad_effects + self.posterior.ad_terms.variance / 2
        return np.exp(self.design_index.compute_log_ctrs(ad_effects, self.mean.shared_effects))

    def exponentiate_effects(self, samples: Effects) -> tuple[Floats, Floats]:
        """Convert `samples` to a plan's `ctrs` and `position_weights` in the reference segment."""
        catalog, design = self.catalog, self.design_index.design
        class_count = get_action_space(catalog).class_count
        ctrs = np.exp(samples.ad_effects[:, :class_count, : catalog.ad_count], dtype=np.float32)
        position_indices = design.position_effect_indices[:class_count, : catalog.max_size]
        segment_effects = samples.shared_effects[:, self.reference_segment_effect_index, None, None]
        return ctrs, np.exp(samples.shared_effects[:, position_indices] + segment_effects)

    def compute_mean_plan(self, time_multiplier: float = 1.0) -> CtrPlan:
        """Return the greedy plan, whose only sample is the posterior mean of the effects."""
        sample = Effects(self.mean.ad_effects[None], self.mean.shared_effects[None])
        ctrs, position_weights = self.exponentiate_effects(sample)
        return CtrPlan(
            self.catalog,
            ctrs,
            position_weights=time_multiplier * position_weights,
            segment_multipliers=self.segment_multipliers,
        )

    def compute_page_variances(
        self, pages: Pages, position_rewards: Floats
    ) -> tuple[Floats, Floats]:  # 2 of [pages]
        """Return the shared and the ad-specific variance of each page's log gross reward.

        Each ad's log CTR is weighted by its fraction of `position_rewards` [pages, max_size].
        """
        posterior, design = self.posterior, self.design_index.design
        page_indices, positions = (pages.ads != NO_AD).nonzero()
        class_indices, ads = pages.class_indices[page_indices], pages.ads[page_indices, positions]
        totals = position_rewards.sum(axis=1)
        divisors = np.where(totals, totals, 1)[page_indices]
        fractions = position_rewards[page_indices, positions] / divisors
        contrasts = posterior.compute_arm_contrasts(class_indices, ads)  # [ads shown, coefficients]
        contrasts += posterior.matrix[design.position_effect_indices[class_indices, positions]]
        contrasts += posterior.matrix[self.reference_segment_effect_index]
        page_offsets = np.flatnonzero(positions == 0)
        page_contrasts = np.add.reduceat(contrasts * fractions[:, None], page_offsets)
        ad_variances = posterior.ad_terms.variance[class_indices, ads] * fractions**2
        shared_variances = posterior.compute_contrast_variance(page_contrasts)
        return shared_variances, np.add.reduceat(ad_variances, page_offsets)
