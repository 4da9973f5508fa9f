"""Persisted state of delay correction and discounting.

These structs are nested in policy states: changing a field needs a new version of each of those.
"""

from policy_core.numeric.arrays import Floats, Ints
from policy_core.planning.state import StateStruct


class Cohort(StateStruct, frozen=True):
    """The impressions served between `start_time` and `end_time`."""

    start_time: float
    end_time: float
    keys: Ints  # [served cells]
    impressions: Floats  # [served cells]


class ArrivalState(StateStruct, frozen=True):
    """The times at which clicks last arrived."""

    updated_at: float
    delays: Ints  # [buckets], the delay histogram at `updated_at`
    last_click_at: float
    last_batch_at: float
    last_batch_span: float
    """The duration over which the last batch of clicks accumulated."""


class DelayState(StateStruct, frozen=True):
    keys: Ints  # [cells]
    impressions: Ints  # [cells], the counts at the last update
    cohorts: tuple[Cohort, ...]
    """The impressions whose clicks may be pending, oldest first."""
    arrivals: ArrivalState


class DiscountState(StateStruct, frozen=True):
    """Impressions and clicks at the last discount step. There are no cells before the first."""

    updated_at: float
    keys: Ints  # [cells]
    totals: Floats  # [2, cells]
    discounted_totals: Floats  # [2, cells]
