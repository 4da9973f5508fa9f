"""The regret bounds of the paper's Theorems 1 and 2, evaluated for a scenario."""

from math import exp, log
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr
lazy from scipy.optimize import brentq

from policy_core.numeric.arrays import Floats
from policy_core.simulation.environment import World
from policy_core.simulation.scenario import RequestKind, Scenario

_TIE_TOLERANCE = 1e-12
_MAX_LOG_MULTIPLIER = 100
"""At exp(-100) the tilted CTRs equal the CTRs, and at exp(100) they equal 1, in float64."""


class RegretBounds(NamedTuple):
    upper: float
    """Theorem 1: an upper bound on the expected regret of `sortucb` at the horizon."""
    lower: float
    """Theorem 2's constant times ln T. It is asymptotic, and not a lower bound at a finite T."""


def find_violated_assumption(scenario: Scenario) -> str | None:
    """Describe an assumption of the theorems that `scenario` violates, or return None."""
    uses_feature = {
        "layouts": scenario.layouts,
        "position bias": any(len(set(row)) > 1 for row in scenario.weights_by_size),
        "ad values or costs": scenario.cost_per_ad > 0 or set(scenario.values.values()) - {1},
        "a min_size other than 1": scenario.min_size != 1,
        "changing click rates or ads": scenario.events or scenario.swing,
        "kinds of request": scenario.requests != [RequestKind()],
        "request features or page rules": scenario.has_request_features or scenario.max_per_group,
        "a single ad": len(scenario.ads) == 1,
    }
    for feature, is_used in uses_feature.items():
        if is_used:
            return f"the theorems do not cover {feature}"
    ctrs = _rank_ctrs(scenario)
    ad_gaps = -np.diff(ctrs, axis=0)
    if (ad_gaps < 0).any():
        return "the order of the ads differs between sizes"
    optimal_size_count = np.count_nonzero(_compute_size_gaps(ctrs) < _TIE_TOLERANCE)
    if (ad_gaps[: scenario.max_size] == 0).any() or optimal_size_count > 1:
        return "the best ads or sizes are tied"
    return None


def compute_regret_bounds(scenario: Scenario) -> RegretBounds | None:
    """Return None if `scenario` violates an assumption of the theorems."""
    if find_violated_assumption(scenario):
        return None
    ctrs, horizon = _rank_ctrs(scenario), scenario.horizon
    upper = _bound_ranking_regret(ctrs, horizon) + _bound_ucb_regret(ctrs, horizon)
    constant = max(_compute_ad_constant(ctrs), _compute_size_constant(ctrs))
    return RegretBounds(upper, constant * log(horizon))


def _rank_ctrs(scenario: Scenario) -> Floats:  # [ads, sizes], best ad first
    world = World(scenario)
    ctrs = (world.ctrs_by_size * world.position_weights[:, 0])[:, : len(scenario.ads)]
    return np.asarray(ctrs[np.argsort(-ctrs.sum(axis=1))])


def _compute_size_rewards(ctrs: Floats) -> Floats:  # [sizes], of each size's best page
    return ctrs.cumsum(axis=0).diagonal()


def _compute_size_gaps(ctrs: Floats) -> Floats:  # [sizes]
    rewards = _compute_size_rewards(ctrs)
    return np.asarray(rewards.max() - rewards)


def _bound_ranking_regret(ctrs: Floats, horizon: int) -> float:
    """Equation (6): the elimination and sorting phases."""
    (ad_count, size), means = ctrs.shape, ctrs[:, -1]
    deltas = _compute_size_rewards(ctrs).max() / size - means
    elimination_term = (deltas[size:] / (means[size - 1] - means[size:]) ** 2).sum()
    sorting_term = size * deltas[size - 1] / (np.diff(means)[:size] ** 2).min()
    failure_term = (2 + 2 * ad_count * size / horizon**2) * deltas.sum()
    return float(32 * log(horizon) * (elimination_term + sorting_term) + failure_term)


def _bound_ucb_regret(ctrs: Floats, horizon: int) -> float:
    """Equation (7): the UCB phase."""
    gaps = _compute_size_gaps(ctrs)
    suboptimal = np.flatnonzero(gaps)
    terms = 3 * gaps[suboptimal] + 8 * (suboptimal + 1) * log(horizon) / gaps[suboptimal]
    return float(terms.sum() + ctrs.size / horizon**2 * gaps.sum())


def _compute_ad_constant(ctrs: Floats) -> float:
    """Lemma 3: each suboptimal ad must be eliminated, at the size that minimises the regret."""
    gaps = _compute_size_gaps(ctrs)
    best_index = int(gaps.argmin())
    suboptimal_ctrs = ctrs[best_index + 1 :]
    regrets = gaps / np.arange(1, len(gaps) + 1) + (ctrs.diagonal() - suboptimal_ctrs).clip(min=0)
    divergences = _compute_bernoulli_kl(suboptimal_ctrs, ctrs[best_index])
    return float((regrets / divergences).min(axis=1).sum())


def _compute_size_constant(ctrs: Floats) -> float:
    """Lemma 4: each suboptimal size must be eliminated, unless CTRs of 1 leave it suboptimal."""
    optimal_reward = float(_compute_size_rewards(ctrs).max())
    return sum(
        float(gap) / _compute_min_kl(ctrs[:size, size - 1], optimal_reward)
        for size, gap in enumerate(_compute_size_gaps(ctrs), start=1)
        if gap > 0 and size > optimal_reward
    )


def _compute_min_kl(ctrs: Floats, target_sum: float) -> float:
    """Return the minimum KL divergence from a page's `ctrs` to CTRs that sum to `target_sum`."""
    log_multiplier = brentq(
        lambda log_multiplier: _tilt_ctrs(ctrs, exp(log_multiplier)).sum() - target_sum,
        -_MAX_LOG_MULTIPLIER,
        _MAX_LOG_MULTIPLIER,
        maxiter=500,
    )
    return float(_compute_bernoulli_kl(ctrs, _tilt_ctrs(ctrs, exp(log_multiplier))).sum())


def _tilt_ctrs(ctrs: Floats, multiplier: float) -> Floats:
    """Solve (q - ctrs) / (q (1 - q)) = `multiplier`, the Lagrange condition, for q.

    Each branch is the form of the quadratic's root that avoids cancellation.
    """
    root = np.sqrt((multiplier - 1) ** 2 + 4 * multiplier * ctrs)
    if multiplier < 1:
        return np.asarray(2 * ctrs / (1 - multiplier + root)).clip(max=1)
    return np.asarray((multiplier - 1 + root) / (2 * multiplier)).clip(max=1)


def _compute_bernoulli_kl(p: Floats, q: Floats) -> Floats:
    return np.asarray(rel_entr(p, q) + rel_entr(1 - p, 1 - q))
