"""Prune page classes whose reward upper bound is below the best mean reward.

Each ad's sample is within its own bound, but on a long page the deviations add linearly, and would
keep selecting sizes that are known to be worse. Independent errors add in quadrature. So a page in
another class than the greedy page is pruned unless its bounds, added in quadrature, cover the
reward gap. The greedy page is determined per request, among the request's feasible pages.
"""

from typing import NamedTuple

import numpy as np

from policy_core.numeric.arrays import Bools, Floats, Ints


class PruningBounds(NamedTuple):
    """The confidence bounds of a plan whose sample 0 is the posterior mean."""

    relative_ad_bounds: Floats  # [classes, ads]
    """The upper bound on each arm's excess over its mean score, as a fraction of that score."""
    relative_class_bounds: Floats  # [classes]
    """The same for the effects that all ads of a class share."""


def prune_actions(
    net_rewards: Floats,  # [actions, requests, samples], sample 0 first
    upper_bounds: Floats,  # [actions, requests, samples or 1], net of costs
    class_indices: Ints,  # [actions, requests or 1]
    allows_empty: Bools,  # [requests]
) -> None:
    """Set `net_rewards` to -inf where `upper_bounds` is below the best mean reward.

    If `allows_empty`, a bound must also reach 0. The greedy action's class is never pruned.
    """
    greedy_actions, rows = net_rewards[..., 0].argmax(axis=0), np.arange(len(allows_empty))
    thresholds = net_rewards[greedy_actions, rows, 0]
    np.maximum(thresholds, 0, out=thresholds, where=allows_empty)
    is_other_class = class_indices != class_indices[greedy_actions, rows % class_indices.shape[1]]
    is_pruned = (upper_bounds < thresholds[:, None]) & is_other_class[..., None]
    np.copyto(net_rewards, -np.inf, where=is_pruned)
