"""Batched plans from selection rules that are defined for a single round.

A deterministic rule would serve one page to the whole batch. Instead, each of the plan's K samples
adds virtual pulls, with unchanged means, for the pages that the earlier samples selected. The first
sample, and therefore any single-round plan, equals the original rule.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from policy_core.actions.packed_scores import SCORE_RESOLUTION
from policy_core.domain.catalog import NO_AD, Pages
from policy_core.numeric.arrays import Bools, Floats, Ints
from policy_core.planning.policy import PolicyInput
from policy_core.policies.ucb.arms import MIN_PULLS, Arms

UCB1_EXPLORATION_COEFFICIENT = 1.5
"""c in the radius sqrt(c ln t / n) of Kveton et al. (2015)."""
_INACTIVE_AD_MEAN = -1e9


def compute_rounds_per_sample(policy_input: PolicyInput) -> float:
    """Return the expected number of rounds that each sample of the plan serves."""
    return policy_input.batch_size / policy_input.sample_count


def sample_shuffle_keys(policy_input: PolicyInput, rng: Generator) -> Floats:  # [K, max_size]
    """Randomize positions. Pages are sets, and a fixed order would confound ad and position."""
    return rng.random((policy_input.sample_count, policy_input.catalog.max_size))


def compute_round_robin_scores(
    impressions: Floats,  # [sizes, ads]
    policy_input: PolicyInput,
    rng: Generator,
) -> Floats:  # [K, sizes, ads]
    """Line 4's uniform pulls: positive scores that rank the least pulled ads first at each size."""
    size_count, ad_count = impressions.shape
    cutoff_indices = np.arange(size_count), np.maximum(ad_count - 1 - np.arange(size_count), 0)
    # Ties are broken at random, so that workers do not all start with the same ads.
    jitter = rng.random(impressions.shape) / 2
    priorities = impressions.max() + policy_input.batch_size + 1 - impressions + jitter
    rounds_per_sample = compute_rounds_per_sample(policy_input)
    scores = np.empty((policy_input.sample_count, size_count, ad_count))
    for sample_scores in scores:
        sample_scores[:] = priorities
        is_selected = priorities >= np.sort(priorities)[cutoff_indices][:, None]
        priorities -= rounds_per_sample * is_selected
    return scores


def compute_page_upper_bounds(
    pages: Pages, arms: Arms, is_selectable: Bools, policy_input: PolicyInput
) -> Floats:  # [K, pages]
    """Evaluate equations (4) and (30) for `pages`, whose classes are numbered from 1.

    A page's N is that of its least pulled arm. Only `is_selectable` pages get virtual pulls.
    """
    has_ad = pages.ads != NO_AD
    # Padding repeats the page's first ad, which affects neither a minimum nor an indexed `+=`.
    ads = np.where(has_ad, pages.ads, pages.ads[:, :1])
    arm_indices = np.ravel_multi_index((pages.classes[:, None] - 1, ads), arms.pulls.shape)
    mean_rewards = (arms.means.take(arm_indices) * has_ad).sum(axis=1)
    radius_numerators = 2 * has_ad.sum(axis=1) * arms.log_horizon
    pulls = np.maximum(arms.pulls, MIN_PULLS).ravel()
    rounds_per_sample = compute_rounds_per_sample(policy_input)
    upper_bounds = np.empty((policy_input.sample_count, len(arm_indices)))
    for sample_bounds in upper_bounds:
        page_pulls = pulls[arm_indices].min(axis=1)
        sample_bounds[:] = mean_rewards + np.sqrt(radius_numerators / page_pulls)
        pulls[arm_indices[(sample_bounds * is_selectable).argmax()]] += rounds_per_sample
    return upper_bounds


def compute_arm_upper_bounds(
    arms: Arms,
    log_round_counts: Floats,  # [sizes]
    select_size: Callable[[int, Floats], int],
    policy_input: PolicyInput,
    rng: Generator,
) -> Floats:  # [K, sizes, ads]
    """Return the UCB1 index of every arm, with ln t taken from `log_round_counts`.

    `select_size(sample_index, upper_bounds)` returns the size whose top ads get virtual pulls.
    """
    means = np.where(policy_input.catalog.active, arms.means, _INACTIVE_AD_MEAN)
    pulls = arms.pulls + MIN_PULLS * (1 + rng.random(means.shape))  # breaks ties at random
    radius_numerators = UCB1_EXPLORATION_COEFFICIENT * log_round_counts
    upper_bounds = means + np.sqrt(radius_numerators[:, None] / pulls)
    rounds_per_sample = compute_rounds_per_sample(policy_input)
    scores = np.empty((policy_input.sample_count, *means.shape))
    for sample_index in range(policy_input.sample_count):
        scores[sample_index] = upper_bounds
        size = select_size(sample_index, upper_bounds)
        top_ads: Ints = upper_bounds[size - 1].argpartition(-size)[-size:]
        selected_arms = size - 1, top_ads
        # The increment makes the plan break ties in favor of the same ads.
        scores[sample_index, *selected_arms] *= 1 + SCORE_RESOLUTION
        pulls[selected_arms] += rounds_per_sample
        radii = np.sqrt(radius_numerators[size - 1] / pulls[selected_arms])
        upper_bounds[selected_arms] = means[selected_arms] + radii
    return scores
