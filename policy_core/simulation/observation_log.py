"""Accumulates a run's `Observations`, and publishes snapshots of them for the policy."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from policy_core.domain.observation_sampling import downsample_observations
from policy_core.domain.observations import (
    CLICKS,
    IMPRESSIONS,
    TIME_SUM,
    Observations,
    merge_observations,
)
from policy_core.numeric.arrays import Floats, Ints

_SNAPSHOT_GROWTH = 0.03
_MAX_SNAPSHOT_GROWTH = 0.25
_CHEAP_FIT_ENTRIES = 500_000
"""A fit of a larger design is repeated proportionally less often."""
_MAX_BUFFERED_ENTRIES = 16_000_000


class ObservationLog:
    """`warm_start` counts as observed just before the first round."""

    def __init__(
        self, half_life: float | None, warm_start: Observations | None, rng: Generator
    ) -> None:
        self._half_life, self._rng = half_life, rng
        self._warm_start = None
        if warm_start is not None:
            amounts = warm_start.amounts.copy()
            amounts[TIME_SUM] -= amounts[IMPRESSIONS] * warm_start.time
            self._warm_start = replace(warm_start, time=0.0, amounts=amounts)
        self._parts: list[Observations] = []
        self._buffered_entries = 0
        self._late_clicks: list[tuple[Observations, Floats]] = []  # rows and their arrival times
        self._snapshot = self._warm_start
        self._next_snapshot_round = 0.0

    def add_rows(self, rows: Observations, clicks: Ints, arrival_times: Floats | None) -> None:
        """Add `rows`, which have no clicks yet. `arrival_times` has an entry for each click."""
        if arrival_times is None:
            rows.amounts[CLICKS] = clicks
        elif len(arrival_times):
            click_rows = rows.take_rows(np.arange(len(rows)).repeat(clicks))
            click_rows.amounts[:], click_rows.amounts[CLICKS] = 0, 1
            self._late_clicks.append((click_rows, arrival_times))
        self._parts.append(rows)
        self._buffered_entries += rows.design_entry_count
        if self._buffered_entries > _MAX_BUFFERED_ENTRIES:
            self.collect_observations(rows.time)

    def expire_snapshot(self) -> None:
        self._next_snapshot_round = 0.0

    def get_snapshot(self, now: int) -> Observations | None:
        """Return the same object until the round count has grown enough to pay for a new fit."""
        if now >= self._next_snapshot_round and (snapshot := self.collect_observations(now)):
            if self._warm_start:
                snapshot = merge_observations([self._warm_start, snapshot], self._half_life)
            growth = _SNAPSHOT_GROWTH * max(1, snapshot.design_entry_count / _CHEAP_FIT_ENTRIES)
            self._next_snapshot_round = now * (1 + min(growth, _MAX_SNAPSHOT_GROWTH))
            self._snapshot = snapshot
        return self._snapshot

    def collect_observations(self, now: float) -> Observations | None:
        """Return the run's own observations, with the clicks that have arrived by `now`."""
        if not self._parts:
            return None
        for rows, arrival_times in self._late_clicks:
            if len(arrived := np.flatnonzero(arrival_times <= now)):
                self._parts.append(rows.take_rows(arrived))
                arrival_times[arrived] = np.nan
        self._late_clicks = [entry for entry in self._late_clicks if not np.isnan(entry[1]).all()]
        self._parts.append(replace(self._parts[0].take_rows(np.arange(0)), time=float(now)))
        merged = merge_observations(self._parts, self._half_life)
        self._parts, self._buffered_entries = [downsample_observations(merged, self._rng)], 0
        return self._parts[0]
