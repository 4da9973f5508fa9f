"""Weight counts: recent impressions by their click delay, and all evidence by its age.

Each function takes the state that it last returned, or None. Counts that predate the state, as
after a change of policy, start undiscounted and, unless `conservative`, mature.
"""

from math import expm1, log
from typing import NamedTuple, Self

import numpy as np

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog
from policy_core.domain.cells import HOLDOUT_GROUP, Cells
from policy_core.domain.counts import Counts
from policy_core.evidence.config import DEFAULT_EVIDENCE_CONFIG, EvidenceConfig
from policy_core.evidence.delay import estimate_pending_impressions, update_delay_state
from policy_core.evidence.state import DelayState, DiscountState
from policy_core.numeric.arrays import Bools, Floats, Ints, reindex_by_key
from policy_core.planning.policy import PolicyInput


class Evidence(NamedTuple):
    """Weighted counts. No cell has more clicks than impressions."""

    cells: Cells
    impressions: Floats  # [cells]
    clicks: Floats  # [cells]

    @classmethod
    def from_counts(cls, counts: Counts) -> Self:
        """Give every impression and click a weight of 1."""
        clicks = counts.clicks.astype(float).clip(min=0)
        return cls(counts.cells, np.maximum(counts.impressions, clicks), clicks)

    @property
    def overall_ctr(self) -> float:
        """The CTR over all cells, smoothed so that it is never zero."""
        return float((self.clicks.sum() + 0.5) / (self.impressions.sum() + 5))

    def scale_cells(self, weights: Floats | Bools) -> Evidence:
        return Evidence(self.cells, self.impressions * weights, self.clicks * weights)

    def stack_totals(self) -> Floats:  # [2, cells]: impressions, clicks
        return np.stack([self.impressions, self.clicks])

    def sum_by_ad_and_class(self, catalog: Catalog) -> tuple[Floats, Floats]:  # [ads, classes]
        """Return impressions and clicks, summed over position and stratum."""
        sum_column = get_action_space(catalog).sum_by_ad_and_class
        return sum_column(self.cells, self.impressions), sum_column(self.cells, self.clicks)


class WeightingResult(NamedTuple):
    """The evidence for one plan, and the next states. All arrays have the same cells.

    Only `discounted` has external evidence. The others are zero where `is_external`.
    """

    undiscounted: Evidence
    discounted: Evidence
    own_discounted: Evidence
    pending_impressions: Floats  # [cells], the weight that delay correction removed
    delay_state: DelayState
    discount_state: DiscountState | None

    def estimate_own_ctr(self) -> float:
        """Return the CTR of the slot's own pages, smoothed toward that of the external ones."""
        own, total = self.own_discounted, self.discounted
        prior_ctr = total.scale_cells(is_external(total.cells)).overall_ctr
        return float((own.clicks.sum() + 0.5) / (own.impressions.sum() + 0.5 / prior_ctr))


def compute_evidence(
    policy_input: PolicyInput,
    delay_state: DelayState | None,
    discount_state: DiscountState | None,
    config: EvidenceConfig = DEFAULT_EVIDENCE_CONFIG,
) -> WeightingResult:
    """Correct `counts` for delay, add `prior_counts`, discount, and limit observational cells."""
    counts = policy_input.counts
    evidence, delay_state = correct_for_delay(policy_input, delay_state, config)
    pending = (counts.impressions - evidence.impressions).clip(min=0)
    if len(policy_input.prior_counts.cells):
        evidence = _add_evidence(evidence, Evidence.from_counts(policy_input.prior_counts))
        pending = reindex_by_key(pending, counts.cells.keys, evidence.cells.keys)
    discounted, discount_state = apply_discount(evidence, policy_input, discount_state, config)
    own_discounted = discounted
    if not (is_own := ~is_external(evidence.cells)).all():
        evidence, own_discounted = evidence.scale_cells(is_own), discounted.scale_cells(is_own)
        discounted, pending = limit_observational_weight(discounted, config), pending * is_own
    states = delay_state, discount_state
    return WeightingResult(evidence, discounted, own_discounted, pending, *states)


def is_external(cells: Cells) -> Bools:
    """Return whether each cell is from a control page or an import, and not chosen by the slot."""
    return cells.group_index > HOLDOUT_GROUP


def limit_observational_weight(
    evidence: Evidence, config: EvidenceConfig = DEFAULT_EVIDENCE_CONFIG
) -> Evidence:
    """Scale each ad's observational cells, so that randomized evidence can overrule them.

    An ad's size is the larger of its clicks and of an average ad's in as many impressions, so an ad
    that was shown only to users who never click is limited too.
    """
    is_observational, ads = evidence.cells.observational, evidence.cells.ad
    if not is_observational.any():
        return evidence
    observed = evidence.scale_cells(is_observational)
    expected_clicks = np.bincount(ads, observed.impressions) * observed.overall_ctr
    sizes = np.maximum(np.bincount(ads, observed.clicks), expected_clicks)
    weights = 1 / (1 + sizes / config.max_observational_clicks)
    return evidence.scale_cells(np.where(is_observational, weights[ads], 1))


def correct_for_delay(
    policy_input: PolicyInput,
    state: DelayState | None,
    config: EvidenceConfig = DEFAULT_EVIDENCE_CONFIG,
    *,
    conservative: bool = False,
) -> tuple[Evidence, DelayState]:
    """Weight each impression in `counts` by the probability that its click, if any, has arrived.

    If `conservative`, assume the latest possible serve times and the longest possible delays.
    """
    counts, now = policy_input.counts, policy_input.now
    evidence = Evidence.from_counts(counts)
    state = update_delay_state(state, counts, now, config.delay, conservative=conservative)
    if state.cohorts and counts.delays[1:].any():
        pending = estimate_pending_impressions(
            state, counts, config.delay, conservative=conservative
        )
        mature_impressions = np.maximum(evidence.impressions - pending, evidence.clicks)
        evidence = evidence._replace(impressions=mature_impressions)
    return evidence, state


def apply_discount(
    evidence: Evidence,
    policy_input: PolicyInput,
    state: DiscountState | None,
    config: EvidenceConfig = DEFAULT_EVIDENCE_CONFIG,
) -> tuple[Evidence, DiscountState | None]:
    """Halve the weight of evidence every `catalog.half_life`, from the time of its arrival."""
    half_life, now, keys = policy_input.catalog.half_life, policy_input.now, evidence.cells.keys
    if half_life is None:
        return evidence, None
    if state is None:
        return evidence, DiscountState(now, keys[:0], np.zeros((2, 0)), np.zeros((2, 0)))
    totals = evidence.stack_totals()
    retained, increments = _split_totals(totals, keys, state)
    elapsed_half_lives = (now - state.updated_at) / half_life
    if elapsed_half_lives * config.discount_steps_per_half_life >= 1:
        decay = elapsed_half_lives * log(2)
        retained = retained * 0.5**elapsed_half_lives
        # Increments are assumed to arrive uniformly since the last step, so use the mean discount.
        increments = increments * (-expm1(-decay) / decay)
        state = DiscountState(now, keys, totals, (retained + increments).astype(np.float32))
    impressions, clicks = retained + increments
    return Evidence(evidence.cells, np.maximum(impressions, clicks, out=impressions), clicks), state


def _split_totals(totals: Floats, keys: Ints, state: DiscountState) -> tuple[Floats, Floats]:
    """Return the discounted totals at the last step, and the increments since.

    A total that decreased scales its discounted total in proportion.
    """
    if not len(state.keys):
        return np.zeros_like(totals), totals
    previous = reindex_by_key(state.totals, state.keys, keys)
    scales = np.divide(totals, previous, out=np.ones_like(totals), where=totals < previous)
    retained = reindex_by_key(state.discounted_totals, state.keys, keys) * scales
    return retained, (totals - previous).clip(min=0)


def _add_evidence(left: Evidence, right: Evidence) -> Evidence:
    keys = np.unique(np.append(left.cells.keys, right.cells.keys))
    left_totals = reindex_by_key(left.stack_totals(), left.cells.keys, keys)
    right_totals = reindex_by_key(right.stack_totals(), right.cells.keys, keys)
    return Evidence(Cells(keys), *(left_totals + right_totals))
