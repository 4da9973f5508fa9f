"""Average the request model's effects over a population: all requests, or those of one context."""

from typing import NamedTuple

import numpy as np

from policy_core.analysis.slot_model import SlotModel
from policy_core.domain.observations import Observations
from policy_core.domain.request import Context
from policy_core.domain.request_features import ContextKeys, encode_contexts
from policy_core.model.request.state import RequestFit
from policy_core.numeric.arrays import Bools, Floats, Ints, find_key_indices, reindex_by_key

CONTEXT_SAMPLE_SIZE = 256
_CONTEXTS_PER_CHUNK = 16
"""Bounds the temporary array of [terms, contexts, ads]."""


class PopulationEffects(NamedTuple):
    multipliers: Floats  # [classes, ads], of the cell model's CTRs
    log_variances: Floats  # [classes, ads]


def match_context(observations: Observations, context: Context) -> Bools:  # [rows]
    """Return whether each row has all the feature values of `context`."""
    feature_keys, value_keys = encode_contexts([context])
    columns = find_key_indices(feature_keys, observations.feature_keys)
    if (columns == len(observations.feature_keys)).any():
        return np.zeros(len(observations), dtype=bool)
    return np.asarray((observations.context[:, columns] == value_keys).all(axis=1))


def compute_population_effects(
    model: SlotModel, context: Context = (), sample_size: int = CONTEXT_SAMPLE_SIZE
) -> PopulationEffects:
    """Average over the observed requests that match `context`, whichever ads they allowed."""
    shape = model.mean_plan.action_space.class_count, model.catalog.ad_count
    observations, fit = model.observations, model.request_fit
    if observations is None or fit is None:
        return PopulationEffects(np.ones(shape), np.zeros(shape))
    is_match = match_context(observations, context)
    page_counts = observations.impressions * (observations.cells.position == 0) * is_match
    if not page_counts.any():
        return PopulationEffects(np.ones(shape), np.ones(shape))
    weights = page_counts / page_counts.sum() * _compute_audience_multipliers(observations, fit)
    multipliers, log_variances = _average_contexts(model, observations, weights, sample_size)
    multipliers *= _average_predictions(observations, fit, is_match, shape[1])
    if context:
        by_class, by_ad = model.request_effects.tables.sum_effects(
            encode_contexts([context]), np.arange(shape[1])[None]
        )
        intercept_variance = 1 / (observations.clicks[is_match].sum() + 1)
        log_variances += by_class[0, 1, :, None] + by_ad[0, :, 1] + intercept_variance
        return PopulationEffects(multipliers, log_variances)
    cells = model.counts.cells
    all_page_counts = model.counts.impressions * (cells.position == 0)
    restricted_share = all_page_counts[cells.restricted].sum() / max(int(all_page_counts.sum()), 1)
    return PopulationEffects(1 + restricted_share * (multipliers - 1), log_variances)


def _compute_audience_multipliers(observations: Observations, fit: RequestFit) -> Floats:  # [rows]
    """Return the effect of each row's eligible ads, with the fit's normalizer."""
    eligibility = fit.eligibility
    effects = observations.listed_ads[:, eligibility.ads] @ eligibility.weights
    mean_effect = np.average(effects, weights=observations.impressions)
    return np.asarray(np.exp(effects - mean_effect - fit.log_normalizer))


def _average_contexts(
    model: SlotModel, observations: Observations, weights: Floats, sample_size: int
) -> tuple[Floats, Floats]:  # 2 of [classes, ads]
    """Return the sum of the rows' weighted multipliers, and its relative sampling variance."""
    rows, shares, is_sampled = _select_contexts(observations, weights, sample_size)
    ads, tables = np.arange(model.catalog.ad_count)[None], model.request_effects.tables
    moments = np.zeros((2, tables.by_class.shape[2], ads.shape[1]))
    for start in range(0, len(rows), _CONTEXTS_PER_CHUNK):
        chunk = slice(start, start + _CONTEXTS_PER_CHUNK)
        contexts = ContextKeys(observations.feature_keys, observations.context[rows[chunk]])
        by_class, by_ad = tables.sum_effects(contexts, ads)
        class_factors, ad_factors = np.exp(by_class[:, 0].T), np.exp(by_ad[..., 0])
        moments[0] += class_factors * shares[chunk] @ ad_factors
        moments[1] += class_factors**2 * shares[chunk] @ ad_factors**2
    relative_variances = (moments[1] / moments[0] ** 2 - 1).clip(min=0)
    return weights.sum() * moments[0], relative_variances * is_sampled / sample_size


def _select_contexts(
    observations: Observations, weights: Floats, sample_size: int
) -> tuple[Ints, Floats, bool]:
    """Return one row for each distinct context, or a systematic sample, with the rows' shares."""
    rows = np.flatnonzero(weights)
    context_keys = observations.context[rows].sum(axis=1)
    _, first_indices, inverse = np.unique(context_keys, return_index=True, return_inverse=True)
    rows, shares = rows[first_indices], np.bincount(inverse, weights[rows]) / weights.sum()
    if len(rows) <= sample_size:
        return rows, shares, False
    quantiles = (np.arange(sample_size) + 0.5) / sample_size
    indices, counts = np.unique(shares.cumsum().searchsorted(quantiles), return_counts=True)
    return rows[indices], counts / sample_size, True


def _average_predictions(
    observations: Observations, fit: RequestFit, is_match: Bools, ad_count: int
) -> Floats:  # [ads]
    """Return the mean multiplier of each ad's predicted CTRs, where it was shown."""
    if fit.mean_log_prediction is None:
        return np.ones(ad_count)
    deviations = np.nan_to_num(observations.log_predictions - fit.mean_log_prediction)
    multipliers = np.exp(fit.prediction_exponent * deviations)
    # The other rows have a negligible weight, unless the ad has no matching row.
    weights = (observations.impressions + 1e-9) * np.where(is_match, 1, 1e-6)
    ads, inverse = np.unique(observations.cells.ad, return_inverse=True)
    means = np.bincount(inverse, weights * multipliers) / np.bincount(inverse, weights)
    return reindex_by_key(means, ads, np.arange(ad_count), 1.0)
