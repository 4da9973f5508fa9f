"""A uniformly random size and page, or layout: the baseline, and the best logging policy."""

from numpy.random import Generator

from policy_core.planning.plan import Plan, UniformPlan
from policy_core.planning.policy import ALL_FEATURES, Policy, PolicyInput
from policy_core.planning.state import EMPTY_STATE_SCHEMA, EmptyState


def build_plan(
    policy_input: PolicyInput, state: EmptyState | None, rng: Generator
) -> tuple[Plan, None]:
    return UniformPlan(policy_input.catalog), None


# It has no objective that a value, a cost, context or a prediction could change, so it takes all.
POLICY = Policy("uniform", build_plan, ALL_FEATURES - {"half_life"}, EMPTY_STATE_SCHEMA)
