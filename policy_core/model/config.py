"""Tuning parameters of the click model. Means and scales (standard deviations) are in log CTR."""

from dataclasses import dataclass
from math import log


@dataclass(frozen=True)
class DesignConfig:
    """The prior of the shared effects."""

    intercept_scale: float = 1.5
    size_slope_mean: float = -0.8
    """Per unit of log size."""
    size_slope_scale: float = 0.4
    size_curvature_mean: float = -0.4
    """Per unit of squared log size: the CTR decreases faster on long pages."""
    size_curvature_scale: float = 0.15
    size_random_walk_scale: float = 0.17
    """Per square root of log size."""
    layout_class_scale: float = 0.5
    position_slope_mean: float = -0.15
    """Per unit of log position."""
    position_slope_scale: float = 0.4
    segment_scale: float = 0.4
    max_segment_count: int = 12
    """The size ranges with most impressions have one effect each; all others share one more."""
    max_class_deviation_count: int = 160
    """With more (class, position) pairs, all classes share one set of position effects."""


@dataclass(frozen=True)
class HyperparameterConfig:
    """Empirical Bayes: each scale is shrunk toward its default by a pseudo-count of terms."""

    ad_intercept_scale: float = 0.9
    prediction_error_scale: float = 0.3
    """Replaces `ad_intercept_scale` as far as requests carry a useful predicted CTR."""
    ad_slope_scale: float = 0.03
    ad_pseudo_count: float = 6.0
    interaction_scale: float = 0.25
    interaction_pseudo_count: float = 0.7
    position_scale: float = 0.04
    position_pseudo_count: float = 3.0
    max_scale: float = 2.0
    allows_zero_scales: bool = False
    """If true, a pseudo-count shrinks with its variance below the default. Exploration needs it
    false, since a prior that is too narrow prevents the observations that would widen it."""
    cold_start_update_count: int = 6
    """The most scale updates in a fit with no usable state. A warm start makes at most one."""
    scale_update_growth: float = 0.1
    """A warm start updates the scales when the click count has changed by this fraction."""


@dataclass(frozen=True)
class NewtonConfig:
    max_iteration_count: int = 30
    max_step: float = 1.0
    step_tolerance: float = 0.25
    """The error is about the square of the last step, and the next plan takes another step."""
    min_no_click_probability: float = 0.1
    dispersion_margin: float = 0.0
    """The binomial variance uses a CTR so many standard deviations below the estimate. With 0, a
    few impressions that were all clicked draw an ad's CTR to 1, unlike under a logit link."""
    max_cell_precision: float = 1e10
    """At this precision a cell is known to five digits; more would only add rounding error."""


@dataclass(frozen=True)
class ModelConfig:
    design: DesignConfig = DesignConfig()
    hyperparameters: HyperparameterConfig = HyperparameterConfig()
    newton: NewtonConfig = NewtonConfig()


@dataclass(frozen=True)
class TimeEffectConfig:
    min_period_clicks: float = 100
    pending_click_relative_error: float = 0.2
    """Revisions of the pending clicks resemble drift, so this fraction of them counts as noise."""
    period_discount: float = 0.995
    """The factor applied to the running sums at each period."""
    dispersion_threshold: float = 1.5
    """Time effects apply from this ratio of variance to noise, and in full from twice the ratio."""
    max_squared_residual: float = 25.0
    prior_scale: float = 0.35
    max_time_effect: float = log(2)
    optimism_per_period: float = 0.05
    """The increase of the optimistic log multiplier for each period's length of empty pages."""


DEFAULT_MODEL_CONFIG = ModelConfig()
REPORT_MODEL_CONFIG = ModelConfig(
    hyperparameters=HyperparameterConfig(
        ad_pseudo_count=1.0,
        position_pseudo_count=1.0,
        allows_zero_scales=True,
        cold_start_update_count=30,
    ),
    newton=NewtonConfig(max_iteration_count=60, step_tolerance=0.1, dispersion_margin=1.0),
)
"""For a one-off fit whose estimates are shown: it has none of the policy's optimism."""
DEFAULT_TIME_EFFECT_CONFIG = TimeEffectConfig()
