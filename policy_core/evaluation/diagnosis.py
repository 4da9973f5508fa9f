"""The effect of page size in a log: empirical CTRs, and the pooled CTR model's estimates."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from policy_core.actions import get_action_space
from policy_core.analysis.context_summary import FeatureEffect, detect_effects, summarize_feature
from policy_core.analysis.estimates import PageEstimate
from policy_core.analysis.order_test import OrderTestResult
from policy_core.analysis.slot_model import SlotModel, fit_slot_model
from policy_core.analysis.summary import ClassSummary, summarize_model
from policy_core.domain.catalog import Page
from policy_core.domain.cells import POLICY_GROUP
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.limits import MAX_POSITIONS
from policy_core.evaluation.training_data import (
    assign_missing_positions,
    build_counts,
    build_log_observations,
)
from policy_core.model.prediction import ModelFit
from policy_core.numeric.arrays import group_indices_by_label
from policy_core.numeric.count_intervals import compute_wilson_interval
from policy_core.numeric.intervals import Interval

MIN_CLICK_COUNT = 10
"""With fewer clicks, the prior dominates the posterior."""
MAX_LISTED_VALUES = 12


class PlacementCounts(NamedTuple):
    size: int
    position: int | None  # one-based; None for the total over positions
    impressions: int
    clicks: int

    @property
    def ctr(self) -> Interval:
        return compute_wilson_interval(self.clicks, self.impressions)

    @property
    def clicks_per_page(self) -> float:
        return self.clicks * self.size / self.impressions


class ValueDiagnosis(NamedTuple):
    value: str | None
    impressions: int
    clicks: int
    best_page: PageEstimate | None
    """None if the evidence is too little, or if nothing is known to differ between the values."""


class FeatureDiagnosis(NamedTuple):
    feature: str
    effects: list[FeatureEffect]
    value_count: int
    values: list[ValueDiagnosis]
    """The `MAX_LISTED_VALUES` with the most impressions."""
    has_predictions: bool
    """If True, `effects` are those that the predicted CTRs do not explain."""


@dataclass(frozen=True)
class DiagnosticModel:
    fit: ModelFit
    classes: list[ClassSummary]
    """The sizes or layout classes that occur in the log."""
    best_page: Page | None
    """None if the evidence is too little to name one."""
    order_test: OrderTestResult
    features: list[FeatureDiagnosis]

    @property
    def best_class(self) -> ClassSummary | None:
        """The class of `best_page`, unless that is None or the empty page."""
        return next((item for item in self.classes if item.best_page == self.best_page), None)

    @property
    def overlapping_classes(self) -> list[ClassSummary]:
        """The other classes whose interval overlaps that of `best_class`."""
        best = self.best_class
        return [
            summary
            for summary in self.classes
            if best and summary is not best and summary.net_reward.high >= best.net_reward.low
        ]


def count_placements(log: AggregatedLog, *, by_position: bool) -> list[PlacementCounts]:
    """Sum impressions and clicks by size, or by size and position."""
    rows = log.rows[log.rows.size > 0]
    labels = rows.size * MAX_POSITIONS + rows.position[:, 0] * by_position
    placements = []
    for label, indices in group_indices_by_label(labels):
        size, position = divmod(label, MAX_POSITIONS)
        row_counts = rows.row_count[indices]
        impressions, clicks = int(row_counts.sum()), int(row_counts @ rows.click[indices, 0])
        placements.append(
            PlacementCounts(size, position + 1 if by_position else None, impressions, clicks)
        )
    return placements


def count_ads(log: AggregatedLog, max_ad_count: int) -> dict[str, tuple[int, int]]:
    """Return the impressions and clicks of the ads with the most impressions, by name."""
    rows = log.rows[log.rows.has_ad[:, 0]]
    impressions, clicks = (
        np.bincount(rows.ad[:, 0], rows.row_count * per_row) for per_row in (1, rows.click[:, 0])
    )
    return {
        log.ad_names[ad]: (int(impressions[ad]), int(clicks[ad]))
        for ad in np.argsort(-impressions, kind="stable")[:max_ad_count].tolist()
        if impressions[ad]
    }


def fit_diagnostic_model(log: AggregatedLog) -> DiagnosticModel:
    """Fit the CTR model, which, unlike empirical CTRs, adjusts for the ads shown at each size."""
    log.require_unclicked_pages()
    log.require_policy_limits("the model")
    log = assign_missing_positions(log)
    if not log.count_group_decisions(POLICY_GROUP):
        log = replace(log, request_groups=None)  # the estimates refer to POLICY_GROUP
    if log.click_count < MIN_CLICK_COUNT:
        raise EstimationError(
            f"the model needs {MIN_CLICK_COUNT} clicks, and the log has {log.click_count}"
        )
    counts, observations = build_counts(log), build_log_observations(log, np.random.default_rng(0))
    model = fit_slot_model(log.catalog, counts, observations)
    slot_summary = summarize_model(model)
    logged_indices = set(get_action_space(log.catalog).get_class_indices(counts.cells).tolist())
    classes = [
        summary for summary in slot_summary.classes if summary.page_class - 1 in logged_indices
    ]
    if not classes:
        raise EstimationError("the log contains none of the pages that the slot currently serves")
    features = [_diagnose_feature(log, model, name) for name in log.catalog.context_features]
    return DiagnosticModel(
        model.cell_fit, classes, slot_summary.best_page, slot_summary.order_test, features
    )


def _diagnose_feature(log: AggregatedLog, model: SlotModel, feature: str) -> FeatureDiagnosis:
    request_values = [dict(request.context).get(feature) for request in log.requests]
    values = list(dict.fromkeys(request_values))
    index_by_value = {value: index for index, value in enumerate(values)}
    rows = log.rows
    labels = np.array([index_by_value[value] for value in request_values])[rows.request_index]
    impressions, clicks = (
        np.bincount(labels, rows.row_count * per_row[:, 0]) for per_row in (rows.has_ad, rows.click)
    )
    indices = np.argsort(-impressions, kind="stable")[:MAX_LISTED_VALUES]
    indices = indices[impressions[indices] > 0]
    best_pages: list[PageEstimate | None] = [None] * len(indices)
    effects, fit = detect_effects(model, feature), model.request_fit
    has_predictions = fit is not None and fit.mean_log_prediction is not None
    if effects or has_predictions:
        best_pages = summarize_feature(model, feature, [values[i] for i in indices]).best_pages
    diagnoses = [
        ValueDiagnosis(values[index], int(impressions[index]), int(clicks[index]), best_page)
        for index, best_page in zip(indices.tolist(), best_pages, strict=True)
    ]
    value_count = int(np.count_nonzero(impressions))
    return FeatureDiagnosis(feature, effects, value_count, diagnoses, has_predictions)
