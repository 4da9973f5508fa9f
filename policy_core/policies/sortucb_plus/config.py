"""Tuning parameters of `sortucb-plus`. docs/sortucb-plus.md has the equations that use them."""

from dataclasses import dataclass

from policy_core.evidence.config import DEFAULT_EVIDENCE_CONFIG, EvidenceConfig
from policy_core.model.config import (
    DEFAULT_MODEL_CONFIG,
    DEFAULT_TIME_EFFECT_CONFIG,
    ModelConfig,
    TimeEffectConfig,
)
from policy_core.model.request.config import DEFAULT_REQUEST_MODEL_CONFIG, RequestModelConfig


@dataclass(frozen=True)
class ExplorationConfig:
    ad_exploration_coefficient: float = 0.78
    """c in z^2 = c * log(1 + expected_future_clicks * posterior_variance) (Lai 1987)."""
    class_exploration_coefficient: float = 1.2
    """The same for the shared effects of a class's best page."""
    base_horizon: float = 1_200_000
    """The number of future rounds that a new slot is assumed to serve."""
    horizon_growth: float = 0.125
    """The future rounds added for each round served."""
    min_horizon: float = 50_000
    """Floor on the discounted horizon, so that a slot explores again after an idle period."""
    ad_sample_scale: float = 1.25
    """The scale of the ad-specific samples, relative to the posterior's."""
    shared_sample_scale: float = 0.62
    """The scale of the shared-effect samples, relative to the posterior's."""
    pending_click_weight: float = 6.0
    """The precision that a pending click adds. A new slot underestimates the number of them."""
    tie_break_scale: float = 0.001
    """This fraction of a sample is not clipped, which breaks ties between equal bounds."""
    max_plan_elements: int = 4_000_000
    """The sample count is reduced until a plan holds at most this many CTRs."""
    prune_classes: bool = True
    """Whether to prune the classes whose reward upper bound is below the best mean reward."""


@dataclass(frozen=True)
class PhaseConfig:
    advance_threshold: float = 0.1
    """The phase advances when the earlier phases have less than this fraction of the pages."""
    revert_threshold: float = 0.3
    """The phase reverts when the earlier phases have more than this fraction of the pages."""
    update_growth: float = 0.025
    """The fractions are updated when the round count has changed by this fraction."""
    decay_exponent: float = 10
    """The fractions average over about the last 1 / decay_exponent of the rounds."""
    round_offset: int = 100
    """Added to the round count, so that the first few pages cannot determine the phase."""


@dataclass(frozen=True)
class SortUcbPlusConfig:
    evidence: EvidenceConfig = DEFAULT_EVIDENCE_CONFIG
    model: ModelConfig = DEFAULT_MODEL_CONFIG
    time_effects: TimeEffectConfig = DEFAULT_TIME_EFFECT_CONFIG
    request_model: RequestModelConfig = DEFAULT_REQUEST_MODEL_CONFIG
    exploration: ExplorationConfig = ExplorationConfig()
    phases: PhaseConfig = PhaseConfig()
