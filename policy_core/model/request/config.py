"""Parameters of the request model. Scales are standard deviations in log CTR."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScalePrior:
    """The initial scale of a block, and its weight against the data, in coefficients."""

    scale: float
    pseudo_count: float


@dataclass(frozen=True)
class TermPriors:
    intercept: ScalePrior
    size_slope: ScalePrior
    page_class: ScalePrior | None
    ad: ScalePrior


@dataclass(frozen=True)
class RequestModelConfig:
    feature: TermPriors = TermPriors(
        intercept=ScalePrior(0.4, 2),
        size_slope=ScalePrior(0.2, 2),
        page_class=ScalePrior(0.04, 3),
        ad=ScalePrior(0.15, 1),
    )
    pair: TermPriors = TermPriors(
        intercept=ScalePrior(0.05, 2),
        size_slope=ScalePrior(0.04, 2),
        page_class=None,
        ad=ScalePrior(0.05, 0.5),
    )
    ad: ScalePrior = ScalePrior(0.7, 6)
    ad_class: ScalePrior = ScalePrior(0.12, 3)
    nuisance_scale: float = 0.7
    """The fixed scale of the position, stratum and request type intercepts."""
    eligibility: ScalePrior = ScalePrior(0.15, 1)
    prediction_exponent_scale: float = 0.5
    """The prior of the exponent is normal, with mean 1 and this scale."""
    max_observational_clicks: float = 200
    """Each ad's rows from pages that no randomised policy chose weigh at most so many clicks."""
    max_levels: int = 2_000
    """Per term. Rarer values are pooled: they get the slot's average."""
    max_ad_coefficients: int = 4_000_000
    """Over all level x ad blocks. The most frequent levels and ads are kept."""
    max_ad_columns: int = 2_000


DEFAULT_REQUEST_MODEL_CONFIG = RequestModelConfig()
