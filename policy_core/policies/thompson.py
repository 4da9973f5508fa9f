"""Thompson sampling with an independent arm for each (ad, class): the main generic baseline.

Each arm has a Beta(1, (1 - p) / p) prior, where p is the slot's overall CTR. The size with the
highest sum of sampled rewards is selected, and its ads are sorted by sampled reward.
"""

import numpy as np
from numpy.random import Generator

from policy_core.evidence.migrations import migrate_evidence_fields_v1
from policy_core.evidence.state import DelayState, DiscountState
from policy_core.evidence.weighting import compute_evidence
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.plan import Plan
from policy_core.planning.policy import ALL_FEATURES, Policy, PolicyInput
from policy_core.planning.state import StateSchema, VersionedState


class ThompsonState(VersionedState, tag=2, frozen=True):
    delay: DelayState
    discount: DiscountState | None


def build_plan(
    policy_input: PolicyInput, state: ThompsonState | None, rng: Generator
) -> tuple[Plan, ThompsonState]:
    """Sample each arm's CTR from its Beta posterior."""
    catalog = policy_input.catalog
    delay_state, discount_state = (state.delay, state.discount) if state else (None, None)
    weighting = compute_evidence(policy_input, delay_state, discount_state)
    impressions, clicks = (sums.T for sums in weighting.discounted.sum_by_ad_and_class(catalog))
    non_clicks = (impressions - clicks).clip(min=0)  # [classes, ads]
    prior_non_clicks = (non_clicks.sum() + 1) / (clicks.sum() + 1)
    shape = (policy_input.sample_count, *clicks.shape)
    ctrs = rng.beta(1 + clicks, prior_non_clicks + non_clicks, shape).astype(np.float32)
    return CtrPlan(catalog, ctrs), ThompsonState(weighting.delay_state, weighting.discount_state)


STATE_SCHEMA = StateSchema(ThompsonState, {1: migrate_evidence_fields_v1})
POLICY = Policy("thompson", build_plan, ALL_FEATURES - {"context", "predicted_ctr"}, STATE_SCHEMA)
