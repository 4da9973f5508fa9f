"""Tuning parameters of delay correction and discounting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DelayConfig:
    enabled: bool = True
    """If false, every impression has full weight as soon as it is served."""
    max_delay_multiplier: float = 8
    """A click is pending for this multiple of the longest observed delay, as longer ones may occur.
    """
    iteration_count: int = 3
    """Alternating updates of the CTR estimates and the delay distribution."""
    min_exposure_fraction: float = 0.01
    """Floor on a bucket's exposure, so that one click in a barely exposed bucket cannot dominate.
    """
    max_cohort_span_ratio: float = 0.5
    """Adjacent cohorts merge while their span is at most this fraction of their age."""
    batch_surprisal_threshold: float = 20
    """Clicks are a batch if steady arrivals would cluster so with probability below exp(-this)."""
    max_gap_quantile: float = 0.95
    """A gap in arrivals may precede a batch for at most this quantile of the click delay."""


@dataclass(frozen=True)
class EvidenceConfig:
    delay: DelayConfig = DelayConfig()
    discount_steps_per_half_life: int = 64
    """The discount advances in steps of about 1%, so most plans leave its state unchanged."""
    max_observational_clicks: float = 3.0
    """An ad's observational evidence weighs less than so many clicks. That equals a bias in its log
    CTR whose variance is the inverse of this."""


DEFAULT_EVIDENCE_CONFIG = EvidenceConfig()
