"""Classify a slot's exploration into the paper's three phases.

A page is in `elimination` if it has an ad outside the top L, in `sorting` if its ads are in the top
L but are not a prefix of their ranking, and in `ucb` if only its size is uncertain. The slot's
phase follows a moving average of these fractions, with hysteresis.
"""

import numpy as np

from policy_core.domain.catalog import NO_AD, Catalog, Pages
from policy_core.numeric.arrays import Bools, Floats
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.plan import PHASES
from policy_core.policies.sortucb_plus.config import PhaseConfig
from policy_core.policies.sortucb_plus.state import PhaseState


def update_phase(
    state: PhaseState | None,
    plan: CtrPlan,
    mean_plan: CtrPlan,
    round_count: int,
    config: PhaseConfig,
) -> PhaseState:
    """If an update is due, attribute the rounds since `state` to the pages of `plan`."""
    offset_round_count = round_count + config.round_offset
    if state is None:
        state = _create_phase_state(plan)
    elif abs(round_count - state.round_count) < config.update_growth * offset_round_count:
        return state
    round_ratio = (state.round_count + config.round_offset) / offset_round_count
    decay = min(round_ratio, 1) ** config.decay_exponent
    fractions = decay * state.page_fractions + (1 - decay) * compute_phase_fractions(
        plan, mean_plan
    )
    cumulative_fractions = fractions.cumsum()[:2]  # of the phases before sorting, and before ucb
    min_index = (cumulative_fractions < config.advance_threshold).sum()
    max_index = (cumulative_fractions <= config.revert_threshold).sum()
    phase = PHASES[min(max(PHASES.index(state.name), min_index), max_index)]
    return PhaseState(phase, round_count, fractions)


def compute_phase_fractions(plan: CtrPlan, mean_plan: CtrPlan) -> Floats:  # [phases]
    """Return the fraction of the pages of `plan` in each phase, for an unrestricted request."""
    pages = plan.select_pages(plan.action_space.restrict())
    if plan.action_space.has_layouts:
        has_top_ads, is_class_best = _classify_layouts(pages, mean_plan.best_pages_by_class)
    else:
        has_top_ads, is_class_best = _classify_ranked_pages(
            pages, mean_plan.scores[0], plan.catalog
        )
    return np.bincount(np.where(is_class_best, 2, has_top_ads), minlength=3) / plan.sample_count


def _create_phase_state(plan: CtrPlan) -> PhaseState:
    """Start in `sorting` if there is no ad to eliminate, and otherwise in `elimination`."""
    all_ads_fit = len(plan.catalog.active_ads) <= plan.catalog.max_size
    phase_index = int(all_ads_fit and not plan.action_space.has_layouts)
    return PhaseState(PHASES[phase_index], 0, np.eye(len(PHASES))[phase_index])


def _classify_ranked_pages(pages: Pages, scores: Floats, catalog: Catalog) -> tuple[Bools, Bools]:
    """Return whether each page's ads are in the top L at its size, and whether they are a prefix
    of that ranking.
    """
    is_filled = pages.ads != NO_AD
    sizes = is_filled.sum(axis=1)
    min_scores = np.where(is_filled, scores[sizes[:, None] - 1, pages.ads], np.inf).min(axis=1)
    worst_ranks = (scores[:, catalog.active_ads][sizes - 1] > min_scores[:, None]).sum(axis=1)
    return worst_ranks < catalog.max_size, worst_ranks < np.maximum(sizes, 1)


def _classify_layouts(pages: Pages, best_pages: Pages) -> tuple[Bools, Bools]:
    """Classify likewise, with `best_pages` as the prefixes and their ads as the top L."""
    has_same_ads = (pages.ads[:, None] == best_pages.ads).all(axis=2)
    is_class_best = (has_same_ads & (pages.classes[:, None] == best_pages.classes)).any(axis=1)
    has_top_ads = np.isin(pages.ads, np.append(best_pages.ads, NO_AD)).all(axis=1)
    return np.asarray(has_top_ads), is_class_best | (pages.ads[:, 0] == NO_AD)
