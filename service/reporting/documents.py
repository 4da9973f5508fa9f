"""The stored form of a slot's report: two SQL documents that share one JSON summary.

The body of the `report` document is a `ReportState`, which grows with the slot's cells. The body of
the `details` document is a `ReportDetails`, which is small enough to load for every dashboard view.
"""

from typing import Any

import msgspec

from policy_core.analysis.baseline_lift import Verdict
from policy_core.analysis.context_summary import FeatureEffect
from policy_core.analysis.state import RegretState
from policy_core.numeric.arrays import Ints
from policy_core.planning.state import StateSchema, StateStruct, VersionedState, decode_state
from service.reporting import migrations
from service.storage.sql.documents import Document

type ClassLabel = str | int
"""A layout class name, or a size."""


class IntervalRecord(StateStruct, frozen=True):
    """An estimate with its 95% bounds."""

    value: float
    low: float
    high: float


class GroupRecord(StateStruct, frozen=True):
    decisions: int
    clicks: int
    revenue: float


class ExperimentRecord(StateStruct, frozen=True):
    """The requests with a baseline. Lifts are relative and per request."""

    treatment: GroupRecord
    control: GroupRecord
    lift: IntervalRecord | None
    """In revenue."""
    click_lift: IntervalRecord | None
    verdict: Verdict
    differing_share: float | None


class ReportSummary(VersionedState, tag=2, frozen=True):
    """The fields that `/stats`, `/metrics` and the refresh schedule read without either body."""

    best_page: list[str]
    lift: IntervalRecord | None
    """The ratio of the policy's net reward to the holdout's, minus 1."""
    gain: IntervalRecord | None
    """The difference of the same two rewards."""
    revenue: float | None
    experiment: ExperimentRecord | None
    """None if no request had a baseline."""
    is_complete: bool
    """Whether SQL held everything that `totals` count."""
    ctr_by_size: dict[str, float]
    estimated_regret: float
    revision: int
    totals: list[int]
    """The slot's counter totals, in `Total` order."""
    computed_at_ms: int = msgspec.field(name="at")
    first_computed_at_ms: int = msgspec.field(name="first_at")
    snapshot_at_ms: int = msgspec.field(name="snapshot_at")
    cpu_time_s: float = msgspec.field(name="cost_s")


class ReportState(VersionedState, tag=2, frozen=True):
    """The state that one report passes to the next."""

    regret: RegretState
    ad_numbers: Ints | None
    """The `AdNumbering.stored_numbers` of the indices in `regret`."""


class AdRecord(StateStruct, frozen=True):
    ad: str
    value: float
    ctr: IntervalRecord
    impressions: list[int]  # [classes]
    clicks: list[int]  # [classes]


class ClassRecord(StateStruct, frozen=True):
    page_class: ClassLabel = msgspec.field(name="class")
    page: list[str]
    net_reward: IntervalRecord
    position_multipliers: list[IntervalRecord]
    has_evidence: bool
    ad_impressions: list[int]  # parallel to `page`
    logged_pages: float
    logged_clicks: int


class FeatureValueRecord(StateStruct, frozen=True):
    value: str | None
    """None for the requests that gave no value."""
    decisions: int
    clicks: int
    revenue: float
    best_page: list[str] | None
    """None if the evidence is too little."""
    net_reward: IntervalRecord | None


class FeatureRecord(StateStruct, frozen=True):
    feature: str
    effects: list[FeatureEffect]
    value_count: int
    values: list[FeatureValueRecord]
    """The most frequent, in descending order."""


class ReversalRecord(StateStruct, frozen=True):
    ad: str
    other_ad: str
    higher_in_class: ClassLabel
    lower_in_class: ClassLabel
    p_value: float


class ReportDetails(VersionedState, tag=2, frozen=True):
    """A `SlotSummary` with names in place of indices."""

    best_net_reward: IntervalRecord | None
    """None if the evidence is too little to name a best page."""
    has_prices: bool
    ranking_class: ClassLabel
    active_ad_count: int
    ranking: list[AdRecord]
    class_names: list[ClassLabel]
    classes: list[ClassRecord]
    reversal: ReversalRecord | None
    features: list[FeatureRecord]


REPORT_SUMMARY_SCHEMA = StateSchema(ReportSummary, {1: migrations.migrate_report_summary_v1})
REPORT_STATE_SCHEMA = StateSchema(ReportState, {1: migrations.migrate_report_state_v1})
REPORT_DETAILS_SCHEMA = StateSchema(ReportDetails, {1: migrations.migrate_report_details_v1})


def parse_summary(data: dict[str, Any]) -> ReportSummary:
    """Validate the stored summary of a `report` or `details` document."""
    summary = REPORT_SUMMARY_SCHEMA.load(data)
    assert summary is not None
    return summary


def parse_details(details_document: Document) -> ReportDetails:
    details = REPORT_DETAILS_SCHEMA.load(decode_state(details_document.body))
    assert details is not None
    return details


def serialize_report(details_document: Document) -> dict[str, Any]:
    """Merge the summary and the body of a stored `details` document into one JSON object."""
    summary, details = parse_summary(details_document.summary), parse_details(details_document)
    return {**msgspec.to_builtins(summary), **msgspec.to_builtins(details)}
