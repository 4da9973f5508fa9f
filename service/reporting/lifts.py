"""Converts the sums that SQL holds to the lifts that users see."""

from collections.abc import Sequence

from policy_core.analysis.baseline_lift import BucketSums, estimate_baseline_lift
from policy_core.analysis.holdout_lift import GroupSums, estimate_holdout_lift
from service.reporting.documents import ExperimentRecord, GroupRecord, IntervalRecord
from service.reporting.serialization import serialize_optional_interval
from service.storage.sql.statistics import ExperimentSums, HoldoutSums


def compute_lift_and_gain(
    rows: Sequence[HoldoutSums],
) -> tuple[IntervalRecord | None, IntervalRecord | None]:
    """Return the relative and the absolute lift over the holdout."""
    lift = estimate_holdout_lift(
        GroupSums(
            row.holdout_share,
            row.is_holdout,
            row.decisions,
            row.clicks,
            row.revenue,
            row.revenue - row.cost,
            row.revenue_squared,
            row.reward_squared,
        )
        for row in rows
    )
    if lift is None:
        return None, None
    relative_lift = lift.ratio.subtract(1) if lift.ratio else None
    return serialize_optional_interval(relative_lift), serialize_optional_interval(lift.difference)


def summarize_experiment(rows: Sequence[ExperimentSums]) -> ExperimentRecord:
    lift = estimate_baseline_lift(
        [
            BucketSums(
                row.treatment_share,
                row.is_treatment,
                row.bucket,
                row.decisions,
                row.clicks,
                row.revenue,
            )
            for row in rows
        ]
    )
    served_count = sum(row.served for row in rows)
    return ExperimentRecord(
        treatment=_sum_group([row for row in rows if row.is_treatment]),
        control=_sum_group([row for row in rows if not row.is_treatment]),
        lift=serialize_optional_interval(lift.revenue),
        click_lift=serialize_optional_interval(lift.clicks),
        verdict=lift.verdict,
        differing_share=sum(row.differing for row in rows) / served_count if served_count else None,
    )


def _sum_group(rows: Sequence[ExperimentSums]) -> GroupRecord:
    return GroupRecord(
        sum(row.decisions for row in rows),
        sum(row.clicks for row in rows),
        float(sum(row.revenue for row in rows)),
    )
