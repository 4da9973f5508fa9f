"""The paper's base arms, one per (class, ad) pair, with their confidence bounds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Self

import numpy as np

from policy_core.actions import get_action_space
from policy_core.domain.cells import Cells, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.evidence.state import DelayState
from policy_core.evidence.weighting import correct_for_delay
from policy_core.numeric.arrays import Floats
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import StateStruct

MIN_PULLS = 1e-9
"""Replaces a pull count of zero in denominators, so that bounds are large but finite."""


class ArmOffset(StateStruct, frozen=True):
    """One arm's counts at the start of the UCB phase, which that phase subtracts."""

    class_index: int
    ad: int
    pulls: float
    clicks: float


@dataclass(frozen=True, eq=False)
class Arms:
    """Counts and confidence bounds of every base arm."""

    impressions: Floats  # [classes, ads]
    pulls: Floats  # [classes, ads], the paper's N: impressions corrected for click delay
    clicks: Floats  # [classes, ads]
    log_horizon: float

    @cached_property
    def means(self) -> Floats:  # [classes, ads]
        return np.asarray(np.clip(self.clicks / np.maximum(self.pulls, MIN_PULLS), 0, 1))

    @cached_property
    def upper_bounds(self) -> Floats:  # [classes, ads]
        """The left side of inequality (2), corrected for pending clicks."""
        return self.means + self._compute_radius(self.pulls)

    @cached_property
    def lower_bounds(self) -> Floats:  # [classes, ads]
        """The right side of inequality (2). Uses received clicks only, so holds for any delay."""
        observed_ctrs = self.clicks / np.maximum(self.impressions, MIN_PULLS)
        return np.asarray(observed_ctrs - self._compute_radius(self.impressions))

    def _compute_radius(self, pulls: Floats) -> Floats:
        return np.asarray(np.sqrt(2 * self.log_horizon / np.maximum(pulls, MIN_PULLS)))

    def contains_arm(self, class_index: int, ad: int) -> bool:
        """Return whether the arm is in range: stored state may predate a catalog change."""
        class_count, ad_count = self.pulls.shape
        return bool(class_index < class_count and ad < ad_count)

    def build_offsets(self, arm_indices: Iterable[tuple[int, int]]) -> list[ArmOffset]:
        """Return the offsets that reset each (class index, ad) in `arm_indices` to zero counts."""
        return [
            ArmOffset(*arm, float(self.pulls[arm]), float(self.clicks[arm]))
            for arm in arm_indices
            if self.contains_arm(*arm)
        ]

    def subtract_offsets(self, offsets: Iterable[ArmOffset]) -> Self:
        """Return a copy with `offsets` subtracted from `pulls` and `clicks`, clipped at zero."""
        pulls, clicks = self.pulls.copy(), self.clicks.copy()
        for offset in offsets:
            arm = offset.class_index, offset.ad
            if self.contains_arm(*arm):
                pulls[arm] = max(pulls[arm] - offset.pulls, 0)
                clicks[arm] = max(clicks[arm] - offset.clicks, 0)
        return replace(self, pulls=pulls, clicks=clicks)


def build_arms(
    policy_input: PolicyInput, state: DelayState | None, *, conservative: bool = False
) -> tuple[Arms, DelayState]:
    """Aggregate the counts by arm, correct them for click delay, and return the updated state."""
    catalog, counts = policy_input.catalog, policy_input.counts
    action_space = get_action_space(catalog)
    impressions = action_space.sum_by_ad_and_class(counts.cells, counts.impressions)
    clicks = action_space.sum_by_ad_and_class(counts.cells, counts.clicks)
    # The delay state grows with the row count, so it gets one row per arm instead of one per cell.
    ads, class_indices = served_arms = impressions.nonzero()
    arm_counts = Counts(
        Cells(encode_cell_key(ads, class_indices, 0, 0, 0)),
        impressions[served_arms].astype(np.int64),
        clicks[served_arms].astype(np.int64),
        counts.decisions,
        counts.delays,
    )
    # Prior counts are keyed by cell, so they do not apply to rows that are keyed by arm.
    arm_input = PolicyInput(catalog, arm_counts, policy_input.now)
    evidence, state = correct_for_delay(arm_input, state, conservative=conservative)
    pulls = np.zeros_like(impressions)
    pulls[served_arms] = evidence.impressions
    log_horizon = log(max(catalog.horizon, counts.round_count))
    return Arms(impressions.T.copy(), pulls.T.copy(), clicks.T.copy(), log_horizon), state
