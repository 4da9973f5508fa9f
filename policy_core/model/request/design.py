"""The request model's design matrix: blocks that each have one entry per observation row."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from policy_core.actions import ActionSpace
from policy_core.domain.observations import UNDECLARED, Observations
from policy_core.domain.request_features import ContextKeys
from policy_core.model.request.config import RequestModelConfig, ScalePrior
from policy_core.model.request.state import BlockKind, Term
from policy_core.numeric.arrays import Bools, Floats, Ints
from policy_core.numeric.hashing import combine_hashes

CELL_KINDS: set[BlockKind] = {
    "overall",
    "position",
    "stratum",
    "cell_ad",
    "cell_ad_class",
    "cell_class",
    "cell_size_slope",
    "observational_ad",
}
"""The blocks whose effects the cell model estimates too."""
_FIXED = 1e12
"""The pseudo-count of a scale that is not learned."""
_OVERALL_SCALE = 3.0


class Factor(NamedTuple):
    keys: Ints  # [levels], ascending
    indices: Ints  # [rows], -1 for a row whose level is pooled


class Block(NamedTuple):
    kind: BlockKind
    term: Term
    levels: Factor
    columns: Factor
    prior: ScalePrior
    covariates: Floats | float = 1.0  # [rows]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.levels.keys), len(self.columns.keys)

    @property
    def size(self) -> int:
        return len(self.levels.keys) * len(self.columns.keys)

    @property
    def is_kept(self) -> Bools:  # [rows]
        """Whether the row has a coefficient here: neither its level nor its column is pooled."""
        return np.asarray((self.levels.indices | self.columns.indices) >= 0)

    def compute_coefficient_indices(self) -> Ints:  # [rows], meaningless where not `is_kept`
        return np.asarray(self.levels.indices * self.shape[1] + self.columns.indices)


def list_terms(contexts: ContextKeys) -> Iterator[tuple[Term, Ints]]:
    """Yield each feature and each pair, with every request's level key or `UNDECLARED`."""
    columns = list(zip(contexts.feature_keys.tolist(), contexts.value_keys.T, strict=True))
    for feature_key, value_keys in columns:
        yield (feature_key,), value_keys
    for (first_feature, first), (second_feature, second) in combinations(columns, 2):
        is_declared = (first != UNDECLARED) & (second != UNDECLARED)
        yield (first_feature, second_feature), combine_hashes(first, second) * is_declared


def compute_size_covariates(max_size: int) -> Floats:  # [sizes]
    """Return the centred log size."""
    log_sizes = np.log(np.arange(1, max_size + 1))
    return np.asarray(log_sizes - log_sizes.mean(), dtype=np.float32)


def build_factor(
    keys: Ints, weights: Floats | None = None, max_levels: int = 0, is_kept: Bools | bool = True
) -> Factor:
    """Number the distinct `keys`. With `weights`, pool all but the `max_levels` heaviest."""
    level_keys = np.unique(keys)
    indices = level_keys.searchsorted(keys).astype(np.int32)
    if weights is None:
        return Factor(level_keys, indices)
    totals = np.bincount(indices, (weights + 1e-9) * is_kept)
    kept_levels = np.sort(np.argsort(-totals, kind="stable")[:max_levels])
    kept_levels = kept_levels[totals[kept_levels] > 0]
    new_indices = np.full(len(level_keys), -1, dtype=np.int32)
    new_indices[kept_levels] = np.arange(len(kept_levels))
    return Factor(level_keys[kept_levels], new_indices[indices])


def build_blocks(
    observations: Observations,
    action_space: ActionSpace,
    ads: Factor,
    centred_log_predictions: Floats,  # [rows], 0 without a prediction
    config: RequestModelConfig,
) -> list[Block]:
    cells, has_prediction = observations.cells, ~np.isnan(observations.log_predictions)
    single = Factor(np.zeros(1, dtype=np.int64), np.zeros(len(cells), dtype=np.int32))
    classes = build_factor(action_space.get_class_indices(cells))
    positions = build_factor(combine_hashes(classes.keys[classes.indices], cells.position))
    request_types = build_factor(2 * has_prediction + has_candidates(observations))
    nuisance = ScalePrior(config.nuisance_scale, _FIXED)
    blocks = [
        Block("overall", (), single, single, ScalePrior(_OVERALL_SCALE, _FIXED)),
        Block("position", (), positions, single, nuisance),
        Block("cell_ad", (), ads, single, config.ad),
        Block("cell_ad_class", (), classes, ads, config.ad_class),
    ]
    intercepts: dict[BlockKind, Factor] = {
        "stratum": build_factor(cells.stratum_key),
        "request_type": request_types,
    }
    for kind, levels in intercepts.items():
        if len(levels.keys) > 1:
            blocks.append(Block(kind, (), levels, single, nuisance))
    if cells.observational.any():
        blocks.append(
            Block("observational_ad", (), ads, single, nuisance, 1.0 * cells.observational)
        )
    if has_prediction.any():
        prior = ScalePrior(config.prediction_exponent_scale, _FIXED)
        blocks.append(Block("prediction", (), single, single, prior, centred_log_predictions))
    blocks += _build_term_blocks(observations, action_space, single, classes, config)
    return [block for block in blocks if block.size]


def has_candidates(observations: Observations) -> Bools:  # [rows]
    return np.asarray(observations.listed_ads.sum(axis=1, dtype=np.int32) > 0)


def build_design_matrix(blocks: list[Block]) -> sparse.csr_array:  # [rows, coefficients]
    row_count, offset = len(blocks[0].levels.indices), 0
    values = np.empty((len(blocks), row_count), dtype=np.float32)
    indices = np.empty((len(blocks), row_count), dtype=np.int32)
    for index, block in enumerate(blocks):
        values[index], indices[index] = block.covariates, block.compute_coefficient_indices()
        pooled_rows = np.flatnonzero(~block.is_kept)
        values[index, pooled_rows], indices[index, pooled_rows] = 0, 0
        indices[index] += offset
        offset += block.size
    row_offsets = np.arange(row_count + 1, dtype=np.int32) * len(blocks)
    return sparse.csr_array((values.T.ravel(), indices.T.ravel(), row_offsets), (row_count, offset))


def _build_term_blocks(
    observations: Observations,
    action_space: ActionSpace,
    single: Factor,
    classes: Factor,
    config: RequestModelConfig,
) -> Iterator[Block]:
    declared = np.isin(observations.feature_keys, action_space.catalog.feature_keys)
    contexts = ContextKeys(observations.feature_keys[declared], observations.context[:, declared])
    terms, impressions = list(list_terms(contexts)), observations.impressions
    if not terms:
        return
    ads = build_factor(observations.cells.ad, impressions, config.max_ad_columns)
    max_ad_levels = config.max_ad_coefficients // (len(terms) * len(ads.keys))
    size_covariates = compute_size_covariates(action_space.catalog.max_size)
    covariates = size_covariates.take(observations.cells.size - 1, mode="clip")
    nuisance = ScalePrior(config.nuisance_scale, _FIXED)
    yield Block("cell_class", (), single, classes, nuisance)
    yield Block("cell_size_slope", (), single, single, nuisance, covariates)
    for term, keys in terms:
        priors = config.feature if len(term) == 1 else config.pair
        levels = ad_levels = build_factor(keys, impressions, config.max_levels, keys != UNDECLARED)
        if len(levels.keys) > max_ad_levels:
            ad_levels = build_factor(keys, impressions, max_ad_levels, keys != UNDECLARED)
        yield Block("intercept", term, levels, single, priors.intercept)
        yield Block("ad", term, ad_levels, ads, priors.ad)
        if action_space.has_layouts:  # classes have no order, so each gets the slope's prior
            yield Block("page_class", term, levels, classes, priors.size_slope)
            continue
        yield Block("size_slope", term, levels, single, priors.size_slope, covariates)
        if priors.page_class:
            yield Block("page_class", term, levels, classes, priors.page_class)
