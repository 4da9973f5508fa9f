"""A sound form of the elimination rule of SortUCB-SD.

As published, rule (29) lets a page of another class eliminate a page. But the shared order of ads
does not constrain the CTR of one class relative to another. Here a page dominates only pages of its
own class whose ads map injectively onto its own, each to itself or to a better ad.
"""

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import maximum_bipartite_matching

from policy_core.domain.catalog import NO_AD, Pages
from policy_core.numeric.arrays import Bools, Ints

_INITIAL_BATCH_SIZE = 16


def find_dominators(pages: Pages, is_better: Bools) -> Ints:  # [pages]
    """Return the index of a surviving page that dominates each page; a survivor gets its own.

    `is_better[i, j]` means that ad i is known to be better than ad j. It may contain cycles.
    """
    can_replace = is_better | np.eye(len(is_better), dtype=bool)
    dominator_indices = np.arange(len(pages.ads))
    for page_class in np.unique(pages.classes):
        page_indices = np.flatnonzero(pages.classes == page_class)
        class_dominators = _find_class_dominators(pages.ads[page_indices], can_replace)
        dominator_indices[page_indices] = page_indices[class_dominators]
    return dominator_indices


def _find_class_dominators(ads: Ints, can_replace: Bools) -> Ints:  # [pages, max_size] to [pages]
    dominator_indices = np.arange(len(ads))
    is_candidate = _find_candidate_dominators(ads, can_replace)
    page_indices = np.flatnonzero(is_candidate.any(axis=1))
    # A page's first candidate usually dominates it, so all first candidates share one scipy call.
    first_candidates = is_candidate.argmax(axis=1)[page_indices]
    first_results = _check_dominance(ads[page_indices], ads[first_candidates], can_replace)
    for page_index, first_candidate, is_dominated in zip(
        page_indices.tolist(), first_candidates.tolist(), first_results.tolist(), strict=True
    ):
        dominator: int | None = first_candidate
        # A page that this page eliminated cannot eliminate it, so one page of a cycle survives.
        if not is_dominated or dominator_indices[first_candidate] == page_index:
            is_untested = is_candidate[page_index] & (dominator_indices != page_index)
            is_untested[first_candidate] = False
            dominator = _find_first_dominator(
                ads, page_index, np.flatnonzero(is_untested), can_replace
            )
        if dominator is not None:
            dominator_indices[dominator_indices == page_index] = dominator_indices[dominator]
    return dominator_indices


def _find_first_dominator(
    ads: Ints, page_index: int, candidates: Ints, can_replace: Bools
) -> int | None:
    """Test `candidates` in batches of doubling size, and stop at the first that dominates."""
    batch_size = _INITIAL_BATCH_SIZE
    while len(candidates):
        batch, candidates = candidates[:batch_size], candidates[batch_size:]
        is_dominator = _check_dominance(ads[[page_index]], ads[batch], can_replace)
        if is_dominator.any():
            return int(batch[is_dominator.argmax()])
        batch_size *= 2
    return None


def _find_candidate_dominators(ads: Ints, can_replace: Bools) -> Bools:  # [pages, pages]
    """Test necessary conditions for page j to dominate page i, to avoid most matching problems.

    Page j is at least as large and has a replacement for each ad of page i. If the sizes are equal,
    each ad of page j also replaces an ad of page i.
    """
    has_ad = ads != NO_AD
    sizes = has_ad.sum(axis=1)
    has_replacement = (can_replace[ads] & has_ad[:, :, None]).any(axis=1).T.copy()  # [ads, pages]
    has_replaceable = (can_replace.T[ads] & has_ad[:, :, None]).any(axis=1)  # [pages, ads]
    is_larger = sizes > sizes[:, None]
    is_candidate: Bools = sizes >= sizes[:, None]
    # Padding repeats the page's first ad, which adds no condition.
    for position_ads in np.where(has_ad, ads, ads[:, :1]).T:
        is_candidate &= has_replacement[position_ads]
        is_candidate &= has_replaceable.take(position_ads, axis=1) | is_larger
    np.fill_diagonal(is_candidate, False)
    return is_candidate


def _check_dominance(ads: Ints, candidate_ads: Ints, can_replace: Bools) -> Bools:  # [pairs]
    """Return whether each row of `ads` can be matched into the same row of `candidate_ads`.

    `ads` may be a single row, which is broadcast. All pairs form one block-diagonal bipartite
    graph, because the overhead of a scipy call far exceeds the cost of matching one pair.
    """
    pair_count, max_size = candidate_ads.shape
    if not pair_count:
        return np.zeros(0, dtype=bool)
    has_ad, vertex_count = ads != NO_AD, pair_count * max_size
    has_edge = can_replace[candidate_ads[:, None], ads[:, :, None]]  # [pairs, max_size, max_size]
    has_edge &= has_ad[:, :, None] & (candidate_ads != NO_AD)[:, None]
    pair_indices, _, candidate_positions = has_edge.nonzero()
    columns = pair_indices * max_size + candidate_positions
    row_offsets = np.append(0, has_edge.sum(axis=2).cumsum())
    graph = csr_array(
        (np.ones(len(columns), dtype=bool), columns, row_offsets), (vertex_count, vertex_count)
    )
    matched_columns = maximum_bipartite_matching(graph, perm_type="column")
    is_matched = matched_columns.reshape(pair_count, max_size) >= 0
    return np.asarray((is_matched == has_ad).all(axis=1))
