"""Lines 1 to 12 of Algorithm 1: identify the top L ads by elimination, then sort them."""

import numpy as np

from policy_core.domain.catalog import Catalog
from policy_core.numeric.arrays import Bools, Floats, Ints
from policy_core.planning.plan import Phase
from policy_core.planning.state import StateStruct
from policy_core.policies.ucb.arms import Arms

_NO_ADS: Ints = np.zeros(0, dtype=np.int64)


class EliminationState(StateStruct, frozen=True):
    """A partition of the ads into surviving, ranked and eliminated."""

    top_k: int
    """The paper's L, or the number of active ads if that is smaller."""
    surviving_ads: Ints
    """The paper's B: the ads that are neither ranked nor eliminated."""
    ranked_ads: Ints
    """Ads with a known rank, best first. All rank below `surviving_ads`."""
    eliminated_ads: Ints

    @property
    def phase(self) -> Phase:
        if len(self.surviving_ads) > self.top_k:
            return "elimination"
        return "sorting" if len(self.surviving_ads) > 1 else "ucb"

    @property
    def retained_ads(self) -> Ints:
        """All non-eliminated ads. In the UCB phase they are sorted, best first."""
        return np.concatenate([self.surviving_ads, self.ranked_ads])


def update_elimination(
    state: EliminationState | None, catalog: Catalog, arms: Arms
) -> EliminationState:
    """Apply the current phase's test, or both phases' tests if `catalog` forces a restart."""
    top_k = min(catalog.max_size, len(catalog.active_ads))
    if state is None or not _are_eliminations_valid(state, catalog, top_k):
        state = EliminationState(top_k, catalog.active_ads, _NO_ADS, _NO_ADS)
        return _rank_ads(_eliminate_ads(state, arms), arms)
    is_candidate = catalog.active.copy()  # [ads]
    is_candidate[state.eliminated_ads[state.eliminated_ads < catalog.ad_count]] = False
    if np.count_nonzero(is_candidate) > len(state.retained_ads):  # an ad was added or resumed
        state = EliminationState(top_k, np.flatnonzero(is_candidate), _NO_ADS, state.eliminated_ads)
        return _rank_ads(_eliminate_ads(state, arms), arms)
    return _eliminate_ads(state, arms) if state.phase == "elimination" else _rank_ads(state, arms)


def _are_eliminations_valid(state: EliminationState, catalog: Catalog, top_k: int) -> bool:
    """Return False if `top_k` changed or a retained ad is inactive: eliminations depend on both."""
    retained_ads = state.retained_ads
    return bool(
        top_k == state.top_k
        and retained_ads.max() < catalog.ad_count
        and catalog.active[retained_ads].all()
    )


def _find_dominated_ads(lower_bounds: Floats, upper_bounds: Floats, dominator_count: int) -> Bools:
    """Test (2) on the last axis: mark upper bounds below `dominator_count` lower bounds."""
    return upper_bounds < np.sort(lower_bounds)[..., [-dominator_count]]


def _eliminate_ads(state: EliminationState, arms: Arms) -> EliminationState:
    """Line 6. The order of ads is the same at every size, so any size's counts can eliminate."""
    while True:
        ads = state.surviving_ads
        is_dominated = _find_dominated_ads(  # [sizes, ads]
            arms.lower_bounds[:, ads], arms.upper_bounds[:, ads], state.top_k
        )
        if not is_dominated.any():
            return state
        # One size per iteration: if sizes disagree, their union could leave fewer than L ads.
        is_eliminated = is_dominated[is_dominated.sum(axis=1).argmax()]
        eliminated_ads = np.append(state.eliminated_ads, ads[is_eliminated])
        state = EliminationState(state.top_k, ads[~is_eliminated], state.ranked_ads, eliminated_ads)


def _rank_ads(state: EliminationState, arms: Arms) -> EliminationState:
    """Line 11: an ad dominated by all other surviving ads takes the lowest unassigned rank."""
    while state.phase == "sorting":
        ads = state.surviving_ads
        is_worst = _find_dominated_ads(
            arms.lower_bounds[:, ads], arms.upper_bounds[:, ads], len(ads) - 1
        ).any(axis=0)
        if not is_worst.any():
            break
        ad = ads[is_worst.argmax()]
        ranked_ads = np.append(ad, state.ranked_ads)
        state = EliminationState(state.top_k, ads[ads != ad], ranked_ads, state.eliminated_ads)
    return state
