"""Classification of pages and slots into phases."""

import numpy as np

from policy_core.domain.catalog import Catalog
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.policies.sortucb_plus.config import PhaseConfig
from policy_core.policies.sortucb_plus.phases import compute_phase_fractions, update_phase

UCB_RANKING, SORTING_RANKING, ELIMINATION_RANKING = [0, 1, 2, 3], [1, 0, 2, 3], [2, 0, 1, 3]


def build_ranked_plan(*rankings):
    """Each ranking lists four ads, best first. `max_size` is 2, and every sample selects size 1."""
    scores = 4.0 - np.argsort(rankings)[:, None].repeat(2, axis=1)
    position_weights = np.tile([[1, 1], [0.1, 0.1]], (len(scores), 1, 1))
    return CtrPlan(Catalog.from_ad_count(4, 2), scores, position_weights)


MEAN_PLAN = build_ranked_plan(UCB_RANKING)


def test_pages_are_classified_by_their_rank_under_the_mean():
    plan = build_ranked_plan(ELIMINATION_RANKING, *[SORTING_RANKING] * 2, *[UCB_RANKING] * 5)
    assert compute_phase_fractions(plan, MEAN_PLAN).tolist() == [1 / 8, 2 / 8, 5 / 8]


def test_phase_advances_below_10_percent_and_reverts_above_30_percent():
    state, phases = None, []
    for step, elimination_count in enumerate([4, 1, 4, 8]):
        ucb_count = 20 - elimination_count
        rankings = [ELIMINATION_RANKING] * elimination_count + [UCB_RANKING] * ucb_count
        plan = build_ranked_plan(*rankings)
        state = update_phase(state, plan, MEAN_PLAN, 1000 * 2**step, PhaseConfig())
        phases.append(state.name)
    assert phases == ["elimination", "ucb", "ucb", "elimination"]
