"""Fitted models for the queries that a stored report cannot answer: one ad, or one context."""

import asyncio
from typing import NamedTuple

from policy_core.analysis.slot_model import SlotModel, fit_slot_model
from policy_core.analysis.summary import SlotSummary, summarize_model
from policy_core.domain.request import Context
from service.domain.counter_snapshot import CounterSnapshot
from service.domain.slot import Slot
from service.reporting.report_inputs import ReportInputLoader
from service.runtime.clock import Clock

REPORT_DUTY_CYCLE = 0.05
"""The target fraction of a process's time spent on fitting models for reports."""
_MAX_MODEL_COUNT = 4


class _CachedModel(NamedTuple):
    model: SlotModel
    revision: int
    expires_at: float


class ModelCache:
    def __init__(self, input_loader: ReportInputLoader, clock: Clock) -> None:
        self._input_loader = input_loader
        self._clock = clock
        self._lock = asyncio.Lock()
        self._models: dict[int, _CachedModel] = {}  # by slot id, least recently used first

    async def summarize_slot(
        self, slot: Slot, snapshot: CounterSnapshot, context: Context
    ) -> SlotSummary:
        async with self._lock:
            cached, now = self._models.pop(slot.id, None), self._clock.get_monotonic_time()
            if cached is None or cached.revision != slot.revision or cached.expires_at <= now:
                observations = await self._input_loader.load_observations(slot, snapshot.counts)

                def fit_model() -> _CachedModel:
                    start_cpu_time = self._clock.get_thread_cpu_time()
                    model = fit_slot_model(slot.catalog, snapshot.counts, observations)
                    cpu_time_s = self._clock.get_thread_cpu_time() - start_cpu_time
                    return _CachedModel(model, slot.revision, now + cpu_time_s / REPORT_DUTY_CYCLE)

                cached = await asyncio.to_thread(fit_model)
            self._models[slot.id] = cached
            if len(self._models) > _MAX_MODEL_COUNT:
                del self._models[next(iter(self._models))]
            return await asyncio.to_thread(summarize_model, cached.model, context)
