"""Fit the cell model together with the request model, which scales each cell's impressions."""

from typing import NamedTuple

import numpy as np

from policy_core.domain.catalog import Catalog
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations
from policy_core.evidence.weighting import Evidence, limit_observational_weight
from policy_core.model.config import REPORT_MODEL_CONFIG, ModelConfig
from policy_core.model.fit import fit_model
from policy_core.model.prediction import ModelFit
from policy_core.model.request.fit import fit_request_model
from policy_core.model.request.state import RequestFit
from policy_core.model.state import FitState
from policy_core.numeric.arrays import Floats


class JointFit(NamedTuple):
    cell_fit: ModelFit
    """Its CTRs are those of an average request."""
    request_fit: RequestFit | None
    exposure_multipliers: Floats  # [cells]
    """The mean CTR multiplier of the requests that each cell served."""


def fit_counts_with_observations(
    catalog: Catalog,
    counts: Counts,
    observations: Observations | None,
    previous_request_fit: RequestFit | None = None,
) -> JointFit:
    """Like `fit_counts`, but corrected for the requests' eligibility, context and predictions."""
    request_fit = fit_request_model(observations, catalog, previous_request_fit)
    evidence = limit_observational_weight(Evidence.from_counts(counts))
    return fit_given_requests(evidence, catalog, request_fit, None, REPORT_MODEL_CONFIG)[0]


def fit_given_requests(
    evidence: Evidence,
    catalog: Catalog,
    request_fit: RequestFit | None,
    state: FitState | None,
    config: ModelConfig,
) -> tuple[JointFit, FitState]:
    """Fit the cell model to what `request_fit` leaves unexplained."""
    multipliers: Floats = np.ones(len(evidence.cells))
    prediction_weight = 0.0
    if request_fit:
        multipliers = request_fit.get_exposure_multipliers(evidence.cells)
        exposures = np.maximum(evidence.impressions * multipliers, evidence.clicks)
        evidence = evidence._replace(impressions=exposures)
        exponent = min(max(request_fit.prediction_exponent, 0), 1)
        prediction_weight = request_fit.prediction_share * exponent
    fit, state = fit_model(evidence, catalog, state, config, prediction_weight)
    return JointFit(fit, request_fit, multipliers), state
