"""Computes a slot's next report from its counters and its previous report. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from policy_core.analysis.regret import analyze_slot
from policy_core.analysis.state import RegretState
from policy_core.planning.state import decode_state, encode_state
from service.domain.counter_snapshot import CounterSnapshot
from service.domain.counters import Total, compute_net_totals
from service.domain.slot import Slot
from service.reporting.context_details import build_feature_records
from service.reporting.documents import (
    REPORT_STATE_SCHEMA,
    ReportDetails,
    ReportState,
    ReportSummary,
    parse_summary,
)
from service.reporting.lifts import compute_lift_and_gain, summarize_experiment
from service.reporting.report_inputs import ReportInputs
from service.reporting.serialization import (
    compute_ctr_by_size,
    serialize_best_page,
    serialize_details,
)
from service.runtime.clock import Clock
from service.storage.sql.documents import Document
from service.storage.sql.snapshots import MetricSnapshot

_SNAPSHOT_INTERVAL_DIVISOR = 100
"""The interval between metric snapshots is the age of the slot's first report divided by this."""
_MIN_SNAPSHOT_INTERVAL_MS, _MAX_SNAPSHOT_INTERVAL_MS = 1_000, 900_000


class ReportUpdate(NamedTuple):
    summary: ReportSummary
    details: ReportDetails
    report_document: Document
    details_document: Document


def list_totals(totals: Mapping[int, int]) -> list[int]:
    """Return `totals` in the order of `ReportSummary.totals`."""
    return [totals.get(total, 0) for total in Total]


def load_regret_state(slot: Slot, document: Document | None) -> RegretState | None:
    """Return the state in the `report` document, with the ad indices of `slot`."""
    state = REPORT_STATE_SCHEMA.load(decode_state(document.body)) if document else None
    if state is None:
        return None
    index_map = slot.numbering.find_change(state.ad_numbers)
    return state.regret.convert_indices(index_map, len(slot.ads)) if index_map else state.regret


def build_report(
    slot: Slot,
    snapshot: CounterSnapshot,
    previous_document: Document | None,
    inputs: ReportInputs,
    clock: Clock,
) -> ReportUpdate:
    """Build the successor of the stored `report` document `previous_document`."""
    start_cpu_time, now_ms = clock.get_thread_cpu_time(), clock.get_time_ms()
    version, first_computed_at_ms, snapshot_at_ms = 1, now_ms, 0
    if previous_document:
        version = previous_document.version + 1
        previous_summary = parse_summary(previous_document.summary)
        first_computed_at_ms = previous_summary.first_computed_at_ms
        snapshot_at_ms = previous_summary.snapshot_at_ms
    if now_ms - snapshot_at_ms >= _compute_snapshot_interval_ms(now_ms - first_computed_at_ms):
        snapshot_at_ms = now_ms

    counts, previous_state = snapshot.counts, load_regret_state(slot, previous_document)
    slot_summary, regret_state = analyze_slot(
        slot.catalog, counts, previous_state, inputs.samples, inputs.observations
    )
    features = build_feature_records(slot, slot_summary.estimates.model, inputs.context_totals)
    details = serialize_details(slot, slot_summary, features)
    report_body = encode_state(ReportState(regret_state, slot.numbering.stored_numbers))
    details_body = encode_state(details)
    lift, gain = compute_lift_and_gain(inputs.holdout_sums)
    summary = ReportSummary(
        best_page=serialize_best_page(slot, slot_summary),
        lift=lift,
        gain=gain,
        revenue=inputs.revenue,
        experiment=summarize_experiment(inputs.experiment_sums) if inputs.experiment_sums else None,
        is_complete=inputs.is_complete,
        ctr_by_size=compute_ctr_by_size(counts),
        estimated_regret=regret_state.total_regret,
        revision=slot.revision,
        totals=list_totals(snapshot.totals),
        computed_at_ms=now_ms,
        first_computed_at_ms=first_computed_at_ms,
        snapshot_at_ms=snapshot_at_ms,
        cpu_time_s=clock.get_thread_cpu_time() - start_cpu_time,
    )
    summary_data = msgspec.to_builtins(summary)
    return ReportUpdate(
        summary,
        details,
        Document(version, summary_data, report_body),
        Document(version, summary_data, details_body),
    )


def _compute_snapshot_interval_ms(history_length_ms: int) -> int:
    interval_ms = history_length_ms // _SNAPSHOT_INTERVAL_DIVISOR
    return min(max(interval_ms, _MIN_SNAPSHOT_INTERVAL_MS), _MAX_SNAPSHOT_INTERVAL_MS)


def build_metric_snapshot(
    summary: ReportSummary, totals: Mapping[int, int]
) -> MetricSnapshot | None:
    """Return the time-series row for `summary`, or None if no snapshot is due."""
    if summary.snapshot_at_ms != summary.computed_at_ms:
        return None
    lift = summary.lift
    return MetricSnapshot(
        at=summary.computed_at_ms,
        **compute_net_totals(totals),
        estimated_regret=summary.estimated_regret,
        lift=lift.value if lift else None,
        lift_low=lift.low if lift else None,
        lift_high=lift.high if lift else None,
    )
