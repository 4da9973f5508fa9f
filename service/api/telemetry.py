"""Per-worker metrics. prometheus-client aggregates a replica's workers through shared files."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import Counter, Gauge, Metric, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from service.api.errors import HTTP_STATUS_BY_ERROR_TYPE, get_http_status
from service.domain.errors import ServiceError
from service.serving.engine import Engine
from service.serving.feedback_writer import FeedbackResult

OTHER_ROUTE = "other"
_ROUTES = ("/select", "/select/batch", "/feedback", "/feedback/batch", OTHER_ROUTE)
_BUCKET_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_BUCKET_LABELS = (*map(str, _BUCKET_BOUNDS_S), "+Inf")

# `Histogram.observe` takes one observation per call, which costs 10% of `/select`'s time. Counters
# accept batched increments, so each bucket is a counter, and `encode_metrics` combines them.
_LATENCY_PARTS_NAME = "sortucb_latency_parts"
_LATENCY_PARTS = Counter(_LATENCY_PARTS_NAME, "", ["route", "part"], registry=None)
_LATENCY_COUNTERS_BY_ROUTE = {
    route: [_LATENCY_PARTS.labels(route, part) for part in (*_BUCKET_LABELS, "sum")]
    for route in _ROUTES
}

_FEEDBACK = Counter("sortucb_feedback", "Feedback events, by outcome.", ["outcome"], registry=None)
_OUTCOME_BY_STATUS = {
    404: "unknown",
    409: "conflict",
    410: "late",
    422: "invalid",
    503: "unavailable",
}
_FEEDBACK_COUNTER_BY_OUTCOME = {
    outcome: _FEEDBACK.labels(outcome)
    for outcome in ("recorded", "duplicate", *_OUTCOME_BY_STATUS.values())
}

_ERRORS = Counter(
    "sortucb_refusals", "Failed serving requests, by HTTP status.", ["status"], registry=None
)
_ERROR_COUNTER_BY_STATUS = {
    status: _ERRORS.labels(status) for status in HTTP_STATUS_BY_ERROR_TYPE.values()
}

DEGRADED_RESPONSES = Counter(
    "sortucb_degraded_answers", "Pages served without the store's acknowledgement.", registry=None
)
DROPPED_DECISIONS = Counter(
    "sortucb_dropped_decisions", "Degraded decisions that will never be stored.", registry=None
)
_BUFFERED_DECISIONS = Gauge(
    "sortucb_buffered_decisions",
    "Decisions buffered in workers and not yet committed to the store.",
    multiprocess_mode="livesum",
    registry=None,
)
_PLAN_AGE = Gauge(
    "sortucb_plan_age_seconds",
    "Age of the oldest plan that served a request in the last second; 0 without traffic.",
    multiprocess_mode="livemax",
    registry=None,
)

_pending_increments: defaultdict[Counter, float] = defaultdict(float)
"""Flushed once per event loop iteration."""


def record_request(route: str, duration_s: float) -> None:
    """Add `duration_s` to the latency histogram of `route`."""
    if not _pending_increments:
        asyncio.get_running_loop().call_soon(_flush_increments)
    counters = _LATENCY_COUNTERS_BY_ROUTE[route]
    _pending_increments[counters[bisect_left(_BUCKET_BOUNDS_S, duration_s)]] += 1
    _pending_increments[counters[-1]] += duration_s


def record_feedback_results(results: Sequence[FeedbackResult]) -> None:
    if not _pending_increments:
        asyncio.get_running_loop().call_soon(_flush_increments)
    for result in results:
        outcome = result if isinstance(result, str) else _OUTCOME_BY_STATUS[get_http_status(result)]
        _pending_increments[_FEEDBACK_COUNTER_BY_OUTCOME[outcome]] += 1


def record_error(error: ServiceError) -> None:
    """Count a serving request that failed with `error`."""
    _ERROR_COUNTER_BY_STATUS[get_http_status(error)].inc()


async def sample_gauges(engine: Engine) -> None:
    """Update the gauges from `engine`, and reset its maximum plan age."""
    _BUFFERED_DECISIONS.set(engine.buffered_decision_count)
    _PLAN_AGE.set(engine.plan_scheduler.pop_max_plan_age_s())


def encode_metrics() -> bytes:
    """Return this module's metrics as text, aggregated over the replica's workers."""
    return generate_latest(_ReplicaCollector())


class _ReplicaCollector:
    def collect(self) -> Iterator[Metric]:
        families: Iterable[Metric] = MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
        for family in families:
            yield _build_latency_histogram(family) if family.name == _LATENCY_PARTS_NAME else family


def _build_latency_histogram(parts: Metric) -> Metric:
    histogram = HistogramMetricFamily(
        "sortucb_request_duration_seconds",
        "Time from receiving a request's headers to sending its response.",
        labels=["route"],
    )
    values = {
        (sample.labels["route"], sample.labels["part"]): sample.value for sample in parts.samples
    }
    for route in _ROUTES:
        cumulative_counts = accumulate(values[route, label] for label in _BUCKET_LABELS)
        buckets = list(zip(_BUCKET_LABELS, cumulative_counts, strict=True))
        histogram.add_metric([route], buckets, values[route, "sum"])
    return histogram


def _flush_increments() -> None:
    while _pending_increments:
        counter, increment = _pending_increments.popitem()
        counter.inc(increment)
