"""Apply a fitted request model to new requests: the `RequestEffects` of a plan."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog
from policy_core.domain.observations import MIN_PREDICTED_CTR
from policy_core.domain.request_features import ContextKeys
from policy_core.model.request.state import RequestFit
from policy_core.model.request.tables import BoundFunction, ContextTables, build_context_tables
from policy_core.numeric.arrays import Floats, Ints, reindex_by_key
from policy_core.planning.request_effects import RequestAdjustments


class RequestSamples(NamedTuple):
    """The random part of a plan's request effects. Sample 0 is zero in both arrays."""

    ad_fractions: Floats  # [K, ads + 1], of each ad's added bound, from 0 to 1
    class_variates: Floats  # [K, classes], in standard deviations
    cell_bounds: Floats  # [ads + 1], the cell model's own bound on each ad, in log CTR
    compute_ad_bounds: BoundFunction
    compute_class_bounds: BoundFunction


@dataclass(frozen=True, eq=False)
class FittedRequestEffects:
    tables: ContextTables
    samples: RequestSamples
    log_normalizer: float
    eligibility_weights: Floats | None  # [ads + 1]
    """None if no request has listed an ad."""
    prediction_exponent: float
    mean_log_prediction: float
    has_observed_predictions: bool

    def compute_adjustments(
        self,
        contexts: ContextKeys,
        ads: Ints,
        predicted_ctrs: Floats | None,
        sample_indices: Ints,
        excluded_ads: Ints | None = None,
    ) -> RequestAdjustments:
        by_class, by_ad = self.tables.sum_effects(contexts, ads)
        ad_means, squared_bounds = by_ad[..., 0], by_ad[..., 1]
        if predicted_ctrs is not None:
            ad_means = ad_means + self._compute_prediction_effects(predicted_ctrs)
        class_means = by_class[:, 0] - np.float32(self.log_normalizer)
        if (weights := self.eligibility_weights) is not None:
            if excluded_ads is None:
                class_means += weights[ads].sum(axis=1, keepdims=True)
            else:
                class_means += weights.sum() - weights[excluded_ads].sum(axis=1, keepdims=True)

        variates = self.samples.class_variates.take(sample_indices, axis=0)
        deviations = np.sqrt(by_class[:, None, 1]) * variates
        affects_ads = predicted_ctrs is not None or bool(by_ad.any())
        if affects_ads:
            multipliers, squared_bounds = self._sample_ad_effects(
                ads, ad_means, squared_bounds, sample_indices
            )
        else:
            shape = len(by_class), sample_indices.shape[1], ads.shape[1]
            multipliers = np.broadcast_to(np.float32(1), shape)
        return RequestAdjustments(
            ad_multipliers=multipliers,
            class_multipliers=np.exp(class_means[:, None] + deviations),
            squared_ad_bounds=squared_bounds,
            squared_class_bounds=by_class[:, 2],
            is_greedy=predicted_ctrs is not None and not self.has_observed_predictions,
            affects_ads=affects_ads,
        )

    def _sample_ad_effects(
        self, ads: Ints, means: Floats, squared_bounds: Floats, sample_indices: Ints
    ) -> tuple[Floats, Floats]:  # [requests, samples, width], [requests, width]
        """Return the multipliers, stored in the scorer's axis order, and their squared bounds."""
        # The two models' errors are independent, so their bounds add in quadrature.
        cell_bounds = self.samples.cell_bounds[ads]
        added_bounds = np.sqrt(cell_bounds**2 + squared_bounds) - cell_bounds
        if len(sample_indices) == 1:  # [width, requests or 1, samples]
            fractions = self._fractions_by_ad.take(ads.T, axis=0)
            if sample_indices[0].tolist() != list(range(fractions.shape[2])):
                fractions = fractions.take(sample_indices[0], axis=2)
        else:
            fractions = self._fractions_by_ad[ads.T[..., None], sample_indices]
        exponents = np.multiply(fractions, added_bounds.T[..., None], order="C")
        exponents += means.T[..., None]
        relative_squares = np.expm1(cell_bounds + added_bounds) ** 2 - np.expm1(cell_bounds) ** 2
        return np.exp(exponents, out=exponents).transpose(1, 2, 0), relative_squares

    @cached_property
    def _fractions_by_ad(self) -> Floats:  # [ads + 1, K]
        return np.ascontiguousarray(self.samples.ad_fractions.T)

    def _compute_prediction_effects(self, predicted_ctrs: Floats) -> Floats:  # [requests, width]
        """An ad without a prediction gets 0, as it does in the fit."""
        log_predictions = np.log(np.maximum(predicted_ctrs, MIN_PREDICTED_CTR), dtype=np.float32)
        effects = self.prediction_exponent * (log_predictions - self.mean_log_prediction)
        return np.where(np.isnan(effects), np.float32(0), effects)


def build_request_effects(
    fit: RequestFit | None,
    catalog: Catalog,
    overall_ctr: float,
    samples: RequestSamples | None = None,
) -> FittedRequestEffects:
    """Return the effects of `fit`. Without `samples` they have one sample, the mean.

    Until a prediction has been observed, predictions are taken as given: relative to the cell
    model's `overall_ctr`, with exponent 1.
    """
    action_space, ad_count = get_action_space(catalog), catalog.ad_count
    samples = samples or RequestSamples(
        np.zeros((1, ad_count + 1), dtype=np.float32),
        np.zeros((1, action_space.class_count), dtype=np.float32),
        np.zeros(ad_count + 1, dtype=np.float32),
        _get_variances,
        _get_variances,
    )
    tables = build_context_tables(
        fit.blocks if fit else [],
        action_space,
        samples.compute_ad_bounds,
        samples.compute_class_bounds,
    )
    log_normalizer, weights = fit.log_normalizer if fit else 0.0, None
    if fit and len(fit.eligibility.ads):
        eligibility = fit.eligibility
        weights = reindex_by_key(eligibility.weights, eligibility.ads, np.arange(ad_count))
        rates = reindex_by_key(eligibility.eligibility_rates, eligibility.ads, np.arange(ad_count))
        weights = np.append(weights * catalog.active, 0).astype(np.float32)
        log_normalizer += float(weights[:-1] @ rates)
    mean_log_prediction = fit.mean_log_prediction if fit else None
    return FittedRequestEffects(
        tables,
        samples,
        log_normalizer,
        weights,
        max(fit.prediction_exponent, 0.0) if fit else 1.0,
        float(np.log(overall_ctr)) if mean_log_prediction is None else mean_log_prediction,
        has_observed_predictions=mean_log_prediction is not None,
    )


def _get_variances(variances: Floats, shares: Floats) -> Floats:
    return variances
