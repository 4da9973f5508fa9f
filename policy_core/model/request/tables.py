"""A fit's context effects as lookup tables, with one row for each level of each term."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policy_core.actions import ActionSpace
from policy_core.domain.request_features import ContextKeys
from policy_core.model.request.design import compute_size_covariates, list_terms
from policy_core.model.request.state import BlockFit
from policy_core.numeric.arrays import Floats, Ints, find_key_indices, reindex_by_key

type BoundFunction = Callable[[Floats, Floats], Floats]
"""Maps variances, and their levels' shares of the clicks, to squared confidence bounds."""


@dataclass(frozen=True, eq=False)
class ContextTables:
    """The last row of each table, and the last ad column, are zero: the slot's average."""

    level_keys: Ints  # [levels], ascending
    by_class: Floats  # [levels + 1, 3, classes]: mean, variance, squared bound
    ad_rows: Ints  # [levels + 1], into `by_ad`
    ad_columns: Ints  # [ads + 1], into `by_ad`; the last stands for NO_AD
    by_ad: Floats  # [levels with ad effects + 1, ad columns + 1, 2]: mean, squared bound

    def sum_effects(self, contexts: ContextKeys, ads: Ints) -> tuple[Floats, Floats]:
        """Return the sums over terms, as [requests, 3, classes] and [requests, width, 2].

        `ads` is [requests or 1, width].
        """
        if not (len(self.level_keys) and len(contexts.feature_keys)):
            request_count = len(contexts.value_keys)
            by_ad: Floats = np.zeros((request_count, ads.shape[1], 2), dtype=np.float32)
            return self.by_class[-1:].repeat(request_count, axis=0), by_ad
        term_keys = [keys for _, keys in list_terms(contexts)]
        keys = np.array(term_keys, dtype=np.int64).reshape(len(term_keys), len(contexts.value_keys))
        levels = find_key_indices(keys, self.level_keys)  # [terms, requests]
        rows, columns = self.ad_rows[levels], self.ad_columns[ads]
        if len(ads) == 1 < rows.shape[1]:  # whole rows are copied faster than scattered entries
            by_ad = self.by_ad.take(columns[0], axis=1).take(rows, axis=0)
        else:
            flat_indices = rows[:, :, None] * self.by_ad.shape[1] + columns
            by_ad = self.by_ad.reshape(-1, 2).take(flat_indices, axis=0)
        return self.by_class.take(levels, axis=0).sum(axis=0), by_ad.sum(axis=0)


def build_context_tables(
    blocks: list[BlockFit],
    action_space: ActionSpace,
    compute_ad_bounds: BoundFunction,
    compute_class_bounds: BoundFunction,
) -> ContextTables:
    blocks = [block for block in blocks if block.term]
    ad_blocks = [block for block in blocks if block.kind == "ad"]
    level_keys, ad_level_keys = _merge_level_keys(blocks), _merge_level_keys(ad_blocks)
    column_keys = ad_blocks[0].column_keys if ad_blocks else ad_level_keys
    by_ad = np.zeros((len(ad_level_keys) + 1, len(column_keys) + 1, 2), dtype=np.float32)
    by_class = np.zeros((len(level_keys) + 1, 3, action_space.class_count), dtype=np.float32)
    shares = np.zeros((len(by_class), 1), dtype=np.float32)
    for block in blocks:
        if block.kind == "ad":
            rows = ad_level_keys.searchsorted(block.level_keys)
            by_ad[rows, :-1, 0] = block.means
            by_ad[rows, :-1, 1] = compute_ad_bounds(block.variances, block.level_shares[:, None])
            continue
        rows = level_keys.searchsorted(block.level_keys)
        means, variances = _expand_to_classes(block, action_space)
        by_class[rows, 0] += means
        by_class[rows, 1] += variances
        if block.kind == "intercept":
            shares[rows, 0] = block.level_shares
    by_class[:, 2] = compute_class_bounds(by_class[:, 1], shares)
    ad_rows = np.append(find_key_indices(level_keys, ad_level_keys), len(ad_level_keys))
    ad_columns = find_key_indices(np.arange(action_space.catalog.ad_count), column_keys)
    return ContextTables(
        level_keys, by_class, ad_rows, np.append(ad_columns, len(column_keys)), by_ad
    )


def _merge_level_keys(blocks: list[BlockFit]) -> Ints:
    no_keys = np.zeros(0, dtype=np.int64)
    return np.unique(np.concatenate([no_keys, *(block.level_keys for block in blocks)]))


def _expand_to_classes(block: BlockFit, action_space: ActionSpace) -> tuple[Floats, Floats | float]:
    """Return the means and variances as [levels, classes or 1].

    An intercept does not reorder a request's pages, so its variance needs no exploration.
    """
    if block.kind == "intercept":
        return block.means, 0.0
    if block.kind == "size_slope":
        covariates = compute_size_covariates(action_space.class_count)
        distances = covariates - block.covariate_means[:, None]
        return block.means * covariates, block.variances * distances**2
    classes = np.arange(action_space.class_count)
    means = reindex_by_key(block.means, block.column_keys, classes)
    return means, reindex_by_key(block.variances, block.column_keys, classes, block.scale**2)
