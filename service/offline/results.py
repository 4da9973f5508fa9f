"""Typed results. Their attributes are the keys of the commands' JSON."""

from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from service.offline.reports.report import OfflineReport
lazy from service.offline.reports.html import render_html, write_html_report


class ValueEstimate(Struct, frozen=True):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


class LogTotals(Struct, frozen=True):
    decisions: int | None
    impressions: int
    clicks: int
    ads: int
    left_out: dict[str, int]


class ReportedResult(Struct, frozen=True, dict=True):
    """A result that a notebook displays as its HTML report."""

    notes: list[str]

    @classmethod
    def from_report(cls, report: OfflineReport) -> Self:
        result = msgspec.json.decode(report.to_json(), type=cls)
        vars(result)["_report"] = report
        return result

    @property
    def report(self) -> OfflineReport:
        report: OfflineReport = vars(self)["_report"]
        return report

    @property
    def conclusion(self) -> str:
        return self.report.conclusion

    def to_dict(self) -> dict[str, Any]:
        """Return the value that `--json` prints."""
        return msgspec.json.decode(self.report.to_json(), type=dict[str, Any])

    def save_html(self, path: str | PathLike[str]) -> None:
        write_html_report(self.report, Path(path))

    def _repr_html_(self) -> str:
        """Use a frame, so that the report's style sheet does not apply to the notebook."""
        return (
            f'<iframe title="{escape(self.report.title)}" sandbox '
            'style="width: 100%; height: 48rem; border: 0" '
            f'srcdoc="{escape(render_html(self.report))}"></iframe>'
        )


class LoggedCtr(Struct, frozen=True):
    impressions: int
    clicks: int
    ctr: ValueEstimate


class PlacementCtr(LoggedCtr, frozen=True):
    size: int
    position: int


class SizeCtr(LoggedCtr, frozen=True):
    size: int
    clicks_per_page: float


class LoggedAdCtr(LoggedCtr, frozen=True):
    ad: str


class BestPageEstimate(ValueEstimate, frozen=True):
    size: int
    layout: str | None
    ads: list[str]


class ClassBestPage(BestPageEstimate, frozen=True):
    impressions: list[int]


class ContextValueCtr(LoggedCtr, frozen=True):
    value: str | None
    best_page: BestPageEstimate | None


class ContextFinding(Struct, frozen=True):
    feature: str
    effects: list[str]
    value_count: int
    values: list[ContextValueCtr]
    has_predictions: bool


class AdOrderFinding(Struct, frozen=True):
    p_value: float
    contradicted: bool


class Diagnosis(ReportedResult, frozen=True):
    sizes: list[SizeCtr]
    positions: list[PlacementCtr]
    ads: list[LoggedAdCtr]
    best_size: int | None
    best_pages: list[ClassBestPage] | None
    features: list[ContextFinding] | None
    order: AdOrderFinding | None
    observational: bool
    only_clicked_pages: bool
    log: LogTotals


class TargetEstimates(Struct, frozen=True):
    ips: ValueEstimate
    snips: ValueEstimate
    dr: ValueEstimate


class Evaluation(ReportedResult, frozen=True):
    estimates: TargetEstimates
    effective_sample_size: float
    coverage: ValueEstimate
    logged: ValueEstimate
    unit: str
    by: str
    log: LogTotals


class LearningCurvePoint(ValueEstimate, frozen=True):
    rounds: int


class ReplayedPolicy(ValueEstimate, frozen=True):
    rounds: int
    rounds_by_run: list[int]
    ran_out: bool
    share_used: float
    curve: list[LearningCurvePoint]


class ReplayableRows(Struct, frozen=True):
    impressions: int
    share: float


class ReplayComparison(ReportedResult, frozen=True):
    policies: dict[str, ReplayedPolicy]
    best_policy: str | None
    logged: ValueEstimate
    unit: str
    by: str
    usable: ReplayableRows
    log: LogTotals
