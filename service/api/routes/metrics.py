"""`/metrics`: per-slot metrics from the stores, and per-replica metrics from the workers."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from policy_core.domain.counts import DELAY_EDGES
from policy_core.planning.plan import PHASES
from service.api import telemetry
from service.api.dependencies import EngineDependency
from service.api.errors import document_errors
from service.api.metric_text import MetricFamily
from service.domain.counters import DELAY_KEYS, Total, compute_net_totals
from service.domain.slot import SlotEntry
from service.reporting.documents import GroupRecord
from service.reporting.status import ServiceStatus, fetch_status
from service.runtime.tasks import spawn_task

router = APIRouter(tags=["operations"], responses=document_errors(401, 403))

_REGISTRY_REFRESH_TIMEOUT_S = 1.0
_COUNTER_DESCRIPTIONS = {
    Total.DECISIONS: "Pages served.",
    Total.IMPRESSIONS: "Ads served.",
    Total.CLICKS: "Clicks reported, deduplicated.",
    Total.VOIDED_DECISIONS: "Pages reported as not shown.",
    Total.RETRACTED_IMPRESSIONS: "Served ads reported as not shown.",
    Total.RETRACTED_CLICKS: "Clicks on ads reported as not shown.",
}
_VERDICT_VALUES = {"better": 1, "too_early": 0, "worse": -1}
_DELAY_BOUNDS = {index: str(DELAY_EDGES[index]) for index in range(4, 25, 3)}  # 1 s, 8 s, ..., 3 d


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(engine: EngineDependency) -> Response:
    """Prometheus metrics. Series from an unavailable store are omitted, never reported as 0."""
    # Another worker may have created or deleted a slot since the last refresh.
    refresh_task = spawn_task(engine.slot_registry.refresh_if_available())
    await asyncio.wait([refresh_task], timeout=_REGISTRY_REFRESH_TIMEOUT_S)
    slots_by_id = dict(engine.slot_registry.entries_by_id)
    status = await fetch_status(engine.store, engine.database, slots_by_id)
    # Small chunks keep every copy short, and so every interval for which the GIL is held.
    chunks = await asyncio.to_thread(_MetricsCollector(slots_by_id, status).encode_chunks)
    return StreamingResponse(chunks, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass
class _MetricsCollector:
    """The series of one scrape."""

    slots_by_id: Mapping[int, SlotEntry]
    status: ServiceStatus

    def encode_chunks(self) -> list[bytes]:
        chunks = [chunk for family in self._collect_families() for chunk in family.encode_chunks()]
        return [*chunks, telemetry.encode_metrics()]

    def _collect_families(self) -> Iterator[MetricFamily]:
        yield from self._collect_totals()
        yield self._build_phase_gauge()
        yield from self._collect_reports()
        yield from self._collect_experiments()
        yield self._build_click_delay_histogram()
        yield from self._collect_store_health()

    def _label_with_slot_names[T](self, values_by_id: Mapping[int, T]) -> list[tuple[str, T]]:
        slots = self.slots_by_id.values()
        return [(slot.name, values_by_id[slot.id]) for slot in slots if slot.id in values_by_id]

    def _collect_totals(self) -> Iterator[MetricFamily]:
        slot_totals = self._label_with_slot_names(self.status.totals)
        for key, description in _COUNTER_DESCRIPTIONS.items():
            family = MetricFamily(
                "counter", f"sortucb_{key.name.lower()}_total", description, ["slot"]
            )
            for slot_name, totals in slot_totals:
                family.add_sample([slot_name], totals.get(key, 0))
            yield family
        ctr = _create_gauge("ctr", "Clicks per impression since the slot was created.", "slot")
        for slot_name, totals in slot_totals:
            net_totals = compute_net_totals(totals)
            ctr.add_sample([slot_name], net_totals["clicks"] / max(net_totals["impressions"], 1))
        yield ctr

    def _build_phase_gauge(self) -> MetricFamily:
        gauge = _create_gauge("phase", "1 for the slot's current phase, else 0.", "slot", "phase")
        for slot_name, summary in self._label_with_slot_names(self.status.policy_summaries):
            for phase in PHASES:
                gauge.add_sample([slot_name, phase], phase == summary["phase"])
        return gauge

    def _collect_reports(self) -> Iterator[MetricFamily]:
        regret = _create_gauge("estimated_regret", "Estimated cumulative regret.", "slot")
        ctr_by_size = _create_gauge(
            "ctr_by_size", "Clicks per impression, by page size.", "slot", "size"
        )
        lift = _create_gauge(
            "lift", "Relative lift over the holdout, with 95% bounds: 0.5 is +50%.", "slot", "bound"
        )
        revenue = _create_gauge("revenue", "Cumulative value of the clicks.", "slot")
        for slot_name, report in self._label_with_slot_names(self.status.report_summaries):
            if report.revenue is not None:
                revenue.add_sample([slot_name], report.revenue)
            regret.add_sample([slot_name], report.estimated_regret)
            for size, ctr in report.ctr_by_size.items():
                ctr_by_size.add_sample([slot_name, size], ctr)
            if report.lift is not None:
                for bound, value in asdict(report.lift).items():
                    lift.add_sample([slot_name, bound], value)
        yield from (regret, ctr_by_size, lift, revenue)

    def _collect_experiments(self) -> Iterator[MetricFamily]:
        totals = {
            name: _create_gauge(
                f"experiment_{name}", f"Cumulative {name}, by group.", "slot", "group"
            )
            for name in GroupRecord.__struct_fields__
        }
        lift = _create_gauge(
            "baseline_lift",
            "Relative lift over the baseline, per request.",
            "slot",
            "metric",
            "bound",
        )
        verdict = _create_gauge("experiment_verdict", "1: better, -1: worse, 0: too early.", "slot")
        differing = _create_gauge(
            "baseline_differing_ratio", "Share of the pages that differ from the baseline.", "slot"
        )
        for slot_name, report in self._label_with_slot_names(self.status.report_summaries):
            if (experiment := report.experiment) is None:
                continue
            for group, sums in [
                ("treatment", experiment.treatment),
                ("control", experiment.control),
            ]:
                for name, value in asdict(sums).items():
                    totals[name].add_sample([slot_name, group], value)
            for metric, interval in [
                ("revenue", experiment.lift),
                ("clicks", experiment.click_lift),
            ]:
                for bound, value in (asdict(interval) if interval else {}).items():
                    lift.add_sample([slot_name, metric, bound], value)
            verdict.add_sample([slot_name], _VERDICT_VALUES[experiment.verdict])
            differing.add_sample([slot_name], experiment.differing_share or 0)
        yield from (*totals.values(), lift, verdict, differing)

    def _build_click_delay_histogram(self) -> MetricFamily:
        histogram = MetricFamily(
            "histogram",
            "sortucb_click_delay_seconds",
            "Time from serving a page to the first feedback event for each click.",
            ["slot"],
        )
        for slot_name, totals in self._label_with_slot_names(self.status.totals):
            cumulative_counts = list(accumulate(totals.get(key, 0) for key in DELAY_KEYS))
            buckets = [(bound, cumulative_counts[index]) for index, bound in _DELAY_BOUNDS.items()]
            buckets.append(("+Inf", cumulative_counts[-1]))
            histogram.add_histogram([slot_name], buckets, totals.get(Total.DELAY_MS, 0) / 1000)
        return histogram

    def _collect_store_health(self) -> Iterator[MetricFamily]:
        store_up = _create_gauge("store_up", "1 if the store accepted a write.", "store")
        for store_name, is_available in self.status.store_availability.items():
            store_up.add_sample([store_name], is_available)
        lag = _create_gauge("archive_lag_seconds", "Age of the oldest commit not archived to SQL.")
        if self.status.archive_lag_s is not None:
            lag.add_sample([], self.status.archive_lag_s)
        yield from (store_up, lag)


def _create_gauge(name: str, description: str, *labels: str) -> MetricFamily:
    return MetricFamily("gauge", f"sortucb_{name}", description, labels)
