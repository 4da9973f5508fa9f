"""Track click arrival times. A caller may forward clicks in batches, with none in between.

The measured delays then include the batching latency and are correct only on average: they
overestimate the clicks that have arrived before a batch, and underestimate them just after it.
"""

from math import log

import numpy as np

from policy_core.domain.counts import DELAY_EDGES
from policy_core.evidence.config import DelayConfig
from policy_core.evidence.state import ArrivalState
from policy_core.numeric.arrays import Floats, Ints


def create_arrival_state(delays: Ints, now: float) -> ArrivalState:
    return ArrivalState(now, delays, last_click_at=now, last_batch_at=now, last_batch_span=0.0)


def update_arrivals(
    state: ArrivalState, delays: Ints, now: float, config: DelayConfig
) -> ArrivalState:
    """Record the clicks added to the `delays` histogram, and detect whether they are a batch."""
    new_clicks = (delays - state.delays).clip(min=0)  # [buckets]
    click_at, batch_at, batch_span = state.last_click_at, state.last_batch_at, state.last_batch_span
    if new_clicks.any():
        update_interval = max(now - state.updated_at, DELAY_EDGES[0])
        gap, click_at = now - state.last_click_at, now
        surprisal = new_clicks.sum() * log(gap / update_interval) if gap > update_interval else 0
        if surprisal > config.batch_surprisal_threshold:
            # The delays in a batch differ by its accumulation time. After idle traffic they do not.
            delay_range = float(np.ptp(DELAY_EDGES[new_clicks > 0]))
            batch_at, batch_span = now, min(gap, delay_range)
    return ArrivalState(now, delays, click_at, batch_at, batch_span)


def compute_effective_ages(
    state: ArrivalState, served_at: Floats, config: DelayConfig, *, conservative: bool
) -> Floats:
    """Return the impressions' ages on the scale of the measured delays.

    Ages do not advance during a gap in arrivals. Unless `conservative`, impressions served before
    the last batch are credited with its span, since their clicks incur no more batching latency.
    """
    cumulative_clicks = state.delays.cumsum()
    quantile_bucket = cumulative_clicks.searchsorted(
        config.max_gap_quantile * cumulative_clicks[-1]
    )
    now = max(state.last_click_at, state.updated_at - DELAY_EDGES[quantile_bucket])
    credited_time = now if conservative else max(now, state.last_batch_at + state.last_batch_span)
    return np.where(served_at <= state.last_batch_at, credited_time, now) - served_at
