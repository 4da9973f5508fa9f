"""Persisted state of the click model.

These structs are nested in policy states: changing a field needs a new version of each of those.
"""

from policy_core.numeric.arrays import Floats, Ints
from policy_core.planning.state import StateStruct


class PriorScales(StateStruct, frozen=True):
    """The learned scales of the prior, in log CTR."""

    factors: Floats  # [2, 2], a square root of the covariance of an ad's intercept and size slope
    interaction: float
    position: float
    """The scale of a position effect's deviation from the smooth trend."""


class FitState(StateStruct, frozen=True):
    """The warm start of the next fit."""

    design_signature: tuple[int, ...]
    clicks_at_scale_update: float
    ad_effect_moments: Floats  # [2, classes, ads]: mean, variance
    shared_effects: Floats  # [shared effects]
    prior_scales: PriorScales


class PeriodStart(StateStruct, frozen=True):
    """The undiscounted evidence and the decision counts when the current period started."""

    keys: Ints  # [cells]
    totals: Floats  # [2, cells]: impressions, clicks
    click_count: float
    round_count: int
    empty_page_count: int


class TimeEffectState(StateStruct, frozen=True):
    period_start: PeriodStart
    cell_multipliers: Floats  # [cells of `period_start`], the mean over each cell's impressions
    period_count: float
    """The discounted number of completed periods."""
    mean_log_multiplier: float
    squared_residual_sum: float
    """The discounted sum of the periods' squared standardized residuals."""
    last_multiplier: float
    peak_multiplier: float
    """The highest recent multiplier."""
    min_period_rounds: float
    """The fewest decisions in a recent period."""
