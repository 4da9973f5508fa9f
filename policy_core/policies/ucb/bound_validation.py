"""Conservative confidence bounds for permanent eliminations under delayed clicks."""

from typing import NamedTuple

import numpy as np

from policy_core.evidence.delay import has_only_instant_clicks
from policy_core.evidence.state import DelayState
from policy_core.numeric.arrays import Floats, reindex_by_key
from policy_core.planning.policy import PolicyInput
from policy_core.planning.state import StateStruct
from policy_core.policies.ucb.arms import Arms, build_arms


class BoundState(StateStruct, frozen=True):
    """The delay correction's state, and the history needed to detect a violated bound."""

    delay: DelayState
    min_upper_bounds: Floats | None  # [arms], aligned with `delay.keys`
    """The running minimum of each arm's upper bound. None while clicks have no delay."""


class BoundUpdate(NamedTuple):
    arms: Arms
    bound_violated: bool
    """An arm's observed CTR exceeds an earlier upper bound, which invalidates all eliminations."""
    state: BoundState


def update_confidence_bounds(policy_input: PolicyInput, state: BoundState | None) -> BoundUpdate:
    """Compute bounds that cover every observed delay, and detect violations by longer delays."""
    arms, delay = build_arms(policy_input, state.delay if state else None, conservative=True)
    if has_only_instant_clicks(policy_input.counts):
        return BoundUpdate(arms, False, BoundState(delay, None))
    is_served = arms.impressions.T != 0  # [ads, classes], in the order of `delay.keys`
    min_upper_bounds, bound_violated = arms.upper_bounds.T[is_served], False
    if state and state.min_upper_bounds is not None:
        previous_bounds = reindex_by_key(
            state.min_upper_bounds, state.delay.keys, delay.keys, fill=np.inf
        )
        observed_ctrs = arms.clicks.T[is_served] / arms.impressions.T[is_served]
        bound_violated = bool((observed_ctrs > previous_bounds).any())
        if not bound_violated:
            min_upper_bounds = np.minimum(previous_bounds, min_upper_bounds)
    return BoundUpdate(arms, bound_violated, BoundState(delay, min_upper_bounds))
