"""Loads what a report needs from SQL, besides the counters."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from policy_core.analysis.sampled_regret import (
    STRATUM_SAMPLE_SIZE,
    SampledDecision,
    StratumSample,
    list_stale_strata,
)
from policy_core.analysis.state import RegretState
from policy_core.domain.catalog import Page
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations
from service.domain.decision import Decision
from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.storage.observation_cache import ObservationCache
from service.storage.sql.database import Database
from service.storage.sql.decision_samples import DecisionSampler
from service.storage.sql.statistics import (
    ContextTotals,
    ExperimentSums,
    HoldoutSums,
    StatisticsRepository,
)

_MAX_OBSERVATION_CACHES = 4


class ReportInputs(NamedTuple):
    """The defaults stand for an unavailable database. Ads are identified by index."""

    holdout_sums: Sequence[HoldoutSums] = ()
    experiment_sums: Sequence[ExperimentSums] = ()
    revenue: float | None = None
    context_totals: Sequence[ContextTotals] = ()
    observations: Observations | None = None
    samples: Sequence[StratumSample] = ()
    is_complete: bool = False
    """Whether SQL held every decision and click of the counters."""


class ReportInputLoader:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._statistics = StatisticsRepository(database)
        self._sampler = DecisionSampler(database)
        self._get_observation_cache = lru_cache(_MAX_OBSERVATION_CACHES)(
            partial(ObservationCache, database, clock=clock, include_imports=False)
        )

    async def load_inputs(
        self, slot: Slot, counts: Counts, regret_state: RegretState | None
    ) -> ReportInputs:
        statistics, has_context = self._statistics, bool(slot.settings.context_features)
        return ReportInputs(
            await statistics.load_holdout_sums(slot.id),
            await statistics.load_experiment_sums(slot.id),
            (await statistics.load_revenues([slot.id])).get(slot.id, 0.0),
            await statistics.load_context_totals(slot.id) if has_context else (),
            await self.load_observations(slot, counts),
            await self._load_samples(slot, counts, regret_state) if _has_features(counts) else (),
        )

    async def load_observations(self, slot: Slot, counts: Counts) -> Observations | None:
        if not _has_features(counts):
            return None
        cache = self._get_observation_cache(slot.id)
        observations = (await cache.load_latest(slot.settings.half_life_s)).observations
        return slot.numbering.convert_observations(observations) if observations else None

    async def _load_samples(
        self, slot: Slot, counts: Counts, state: RegretState | None
    ) -> list[StratumSample]:
        sample_decisions = partial(self._sampler.sample_decisions, slot.id)
        _, last_index = await sample_decisions(0, np.random.default_rng(0))
        samples = []
        for start, end in list_stale_strata(state, last_index, int(counts.clicks.sum())):
            decisions, _ = await sample_decisions(
                STRATUM_SAMPLE_SIZE,
                np.random.default_rng([slot.id, start]),
                after_index=start,
                through_index=end,
            )
            samples.append(StratumSample(start, end, [_convert(slot, row) for row in decisions]))
        return samples


def _has_features(counts: Counts) -> bool:
    return any(stratum.segment.restricted for stratum in counts.decisions)


def _convert(slot: Slot, decision: Decision) -> SampledDecision:
    request = slot.numbering.convert_request_to_indices(decision.request)
    if decision.experiment_group == "control" or (decision.ads and decision.shown == ()):
        return SampledDecision(request, None)
    page = Page(slot.numbering.get_indices(decision.ads), decision.page_class)
    return SampledDecision(request, None if decision.holdout else page, decision.holdout_share)
