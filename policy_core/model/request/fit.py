"""Fit the request model to observations, alternating Newton steps with updates of the priors."""

import zlib
from math import log

import numpy as np
lazy from scipy import sparse

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog
from policy_core.domain.observations import Observations
from policy_core.model.request import design, priors
from policy_core.model.request.config import DEFAULT_REQUEST_MODEL_CONFIG, RequestModelConfig
from policy_core.model.request.design import Block, Factor
from policy_core.model.request.nesting import build_nesting_directions
from policy_core.model.request.newton import PoissonRegression
from policy_core.model.request.state import BlockFit, BlockKind, EligibilityFit, RequestFit
from policy_core.model.request.weights import compute_maturities, compute_row_weights
from policy_core.numeric.arrays import Floats, Ints, reindex_by_key

_MAX_STEPS = 20
_MIN_COLD_STEPS = 8
"""A fit with no warm start updates the prior scales at least so often."""


def fit_request_model(
    observations: Observations | None,
    catalog: Catalog,
    previous: RequestFit | None = None,
    config: RequestModelConfig = DEFAULT_REQUEST_MODEL_CONFIG,
    delays: Ints | None = None,  # [buckets], as in `Counts`
) -> RequestFit | None:
    """Return the fit, or None without usable rows. `previous` is only a warm start and a cache."""
    if observations is None:
        return None
    action_space = get_action_space(catalog)
    fingerprint = _compute_fingerprint(observations, catalog, action_space.class_count)
    if previous and previous.fingerprint == fingerprint:
        return previous
    is_usable = action_space.get_class_indices(observations.cells) >= 0
    if not observations.impressions[is_usable].any():
        return None
    if not is_usable.all():
        observations = observations.take_rows(np.flatnonzero(is_usable))

    ads, clicks = design.build_factor(observations.cells.ad), observations.clicks
    impressions = observations.impressions * compute_maturities(observations, delays)
    mean_log_prediction, predictions = _centre_log_predictions(observations)
    blocks = design.build_blocks(observations, action_space, ads, predictions, config)
    listed_ads, eligibility = _prepare_eligibility(observations, previous, config)
    earlier = {(fit.kind, fit.term): fit for fit in previous.blocks} if previous else {}
    starts = [_get_start(block, earlier.get((block.kind, block.term))) for block in blocks]
    scales, sizes = [scale for _, scale in starts], [block.size for block in blocks]

    matrix = design.build_design_matrix(blocks)
    directions = build_nesting_directions(blocks, matrix, sum(sizes) + len(eligibility.ads))
    if listed_ads.nnz:
        matrix = sparse.hstack([matrix, listed_ads], format="csr")
    weights = compute_row_weights(observations, ads.indices, config)
    log_ctr = log((clicks.sum() + 0.5) / (impressions.sum() + 5))
    start = np.concatenate([*(means.ravel() for means, _ in starts), eligibility.weights])
    regression = PoissonRegression(
        matrix, directions, log_ctr + predictions, impressions * weights, clicks * weights, start
    )
    boundaries = np.cumsum(sizes)
    for step_count in range(1, _MAX_STEPS + 1):
        variances = np.append(np.repeat(np.square(scales), sizes), eligibility.prior_variances)
        step = regression.take_step(1 / variances)
        *means, eligibility_weights = np.split(regression.coefficients, boundaries)
        precisions = np.split(step.precisions, boundaries)
        fits = [
            priors.update_block(
                block,
                mean.reshape(block.shape),
                part.reshape(block.shape),
                step.row_precisions,
                scale,
            )
            for block, mean, part, scale in zip(blocks, means, precisions, scales, strict=False)
        ]
        scales = [fit.scale for fit in fits]
        if listed_ads.nnz:
            eligibility = priors.update_eligibility(
                eligibility,
                eligibility_weights,
                listed_ads,
                step.row_precisions,
                ads.indices,
                config.eligibility,
            )
        if step.is_converged and (previous or step_count >= _MIN_COLD_STEPS):
            break

    log_multipliers = regression.log_ctrs - log_ctr - _sum_effects(blocks, fits, design.CELL_KINDS)
    exposures = observations.impressions * np.exp(log_multipliers)
    normalizer = float(exposures.sum() / observations.impressions.sum())
    # Serving centres the eligibility effect, and ignores the request type.
    omitted = _sum_effects(blocks, fits, {"request_type"}) + listed_ads @ eligibility.weights
    has_prediction = ~np.isnan(observations.log_predictions)
    return RequestFit(
        fingerprint,
        fits,
        eligibility,
        log(normalizer) - float(np.average(omitted, weights=observations.impressions)),
        mean_log_prediction,
        float(np.average(has_prediction, weights=observations.impressions)),
        *_average_multipliers(observations, ads, exposures / normalizer),
    )


def _compute_fingerprint(observations: Observations, catalog: Catalog, class_count: int) -> int:
    totals = observations.time, len(observations), *observations.amounts.sum(axis=1).tolist()
    shape = catalog.ad_count, catalog.max_size, class_count, catalog.context_features
    return zlib.crc32(repr((totals, shape)).encode())


def _centre_log_predictions(observations: Observations) -> tuple[float | None, Floats]:
    log_predictions = observations.log_predictions
    weights = observations.impressions * ~np.isnan(log_predictions)
    if not weights.any():
        return None, np.zeros(len(observations), dtype=np.float32)
    mean = float(np.average(np.nan_to_num(log_predictions), weights=weights))
    return mean, np.nan_to_num(log_predictions - mean)


def _prepare_eligibility(
    observations: Observations, previous: RequestFit | None, config: RequestModelConfig
) -> tuple[sparse.csr_array, EligibilityFit]:
    """Return the columns of the ads that any row lists, and their warm start."""
    matrix, impressions = observations.listed_ads, observations.impressions
    is_listed = np.bincount(matrix.indices) > 0
    ads = np.flatnonzero(is_listed)
    columns = (is_listed.cumsum(dtype=np.int32) - 1)[matrix.indices]
    listed_ads = sparse.csr_array(
        (matrix.data.astype(np.float32), columns, matrix.indptr.astype(np.int32)),
        shape=(len(observations), len(ads)),
    )
    without_candidates = impressions @ ~design.has_candidates(observations)
    rates = (impressions @ listed_ads + without_candidates) / impressions.sum()
    scale = config.eligibility.scale
    weights: Floats = np.zeros(len(ads))
    variances: Floats = np.full(len(ads), scale**2)
    if previous:
        earlier = previous.eligibility
        weights = reindex_by_key(earlier.weights, earlier.ads, ads)
        variances = reindex_by_key(earlier.prior_variances, earlier.ads, ads, scale**2)
    return listed_ads, EligibilityFit(ads, weights, variances, rates, scale)


def _get_start(block: Block, earlier: BlockFit | None) -> tuple[Floats, float]:
    """Return the initial means and prior scale of `block`."""
    if earlier is None:
        return np.zeros(block.shape), block.prior.scale
    means = reindex_by_key(earlier.means, earlier.column_keys, block.columns.keys)
    return reindex_by_key(means.T, earlier.level_keys, block.levels.keys).T, earlier.scale


def _sum_effects(
    blocks: list[Block], fits: list[BlockFit], kinds: set[BlockKind]
) -> Floats:  # [rows]
    """Sum the blocks of `kinds`, none of which may pool a level."""
    total = np.zeros(len(blocks[0].levels.indices))
    for block, fit in zip(blocks, fits, strict=True):
        if block.kind in kinds:
            total += fit.means[block.levels.indices, block.columns.indices] * block.covariates
    return total


def _average_multipliers(
    observations: Observations, ads: Factor, exposures: Floats
) -> tuple[Ints, Floats, Ints, Floats]:
    """Return the mean multiplier by cell and by ad, each shrunk by one pseudo-impression."""
    cells, impressions = design.build_factor(observations.cell_keys), observations.impressions
    by_ad = (np.bincount(ads.indices, exposures) + 1) / (np.bincount(ads.indices, impressions) + 1)
    cell_priors = np.empty(len(cells.keys))
    cell_priors[cells.indices] = by_ad[ads.indices]
    by_cell = np.bincount(cells.indices, exposures) + cell_priors
    return cells.keys, by_cell / (np.bincount(cells.indices, impressions) + 1), ads.keys, by_ad
