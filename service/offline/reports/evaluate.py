"""The report of `sortucb evaluate`."""

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.off_policy import OffPolicyResult
from policy_core.numeric.intervals import Interval
from service.offline.ingest.loader import LoadedLog
from service.offline.reports import log_summary
from service.offline.reports.report import (
    INTERVAL_HEADER,
    DotChart,
    OfflineReport,
    Section,
    format_interval,
)

_ESTIMATOR_LABELS = {"ips": "IPS", "snips": "SNIPS", "dr": "Doubly robust"}
_LOW_EFFECTIVE_SAMPLE_SIZE = 100
_MIN_REPORTED_EMPTY_PAGE_SHARE = 0.0005


def build_evaluation_report(
    loaded_log: LoadedLog, target_description: str, result: OffPolicyResult
) -> OfflineReport:
    log = loaded_log.log
    # Rows that cannot be joined into pages are evaluated per impression, by convention.
    is_per_impression = not log.has_decision_ids and log.catalog.min_size == log.catalog.max_size
    units_per_decision = log.catalog.max_size if is_per_impression else 1
    unit = log_summary.format_reward_unit(
        loaded_log, "impression" if is_per_impression else "decision"
    )
    estimates = {
        name: estimate.scale(1 / units_per_decision) for name, estimate in result.estimates.items()
    }
    logged_value = result.logged_value.scale(1 / units_per_decision)
    effective_sample_size = result.effective_sample_size * units_per_decision
    weight_statistics = {
        "effective sample size": f"{effective_sample_size:,.0f}",
        "coverage": f"{result.coverage.value:.0%}",
    }
    return OfflineReport(
        title=f"Evaluation on {loaded_log.source_name}",
        conclusion=_format_conclusion(estimates["snips"], logged_value, unit),
        statistics=log_summary.format_log_statistics(loaded_log) | weight_statistics,
        sections=[_build_estimates_section(target_description, estimates, logged_value, unit)],
        notes=[
            log_summary.GRANULARITY_ASSUMPTIONS[log.granularity],
            *_build_warnings(log, result),
            *log_summary.build_log_notes(loaded_log),
        ],
        json_fields={
            "estimates": estimates,
            "effective_sample_size": effective_sample_size,
            "coverage": result.coverage,
            "logged": logged_value,
            "unit": unit,
            "by": log.granularity,
            "log": log_summary.serialize_log_summary(loaded_log),
        },
    )


def _format_conclusion(estimate: Interval, logged_value: Interval, unit: str) -> str:
    value_text, interval_text = format_interval(estimate)
    comparison = "not distinguishable from"
    if estimate.low > logged_value.high or estimate.high < logged_value.low:
        comparison = "higher than" if estimate.value > logged_value.value else "lower than"
    return (
        f"The target's estimated value is {value_text} {unit} ({interval_text}). "
        f"That is {comparison} the logging policy's {format_interval(logged_value)[0]}."
    )


def _build_estimates_section(
    target_description: str, estimates: dict[str, Interval], logged_value: Interval, unit: str
) -> Section:
    points = {_ESTIMATOR_LABELS[name]: estimate for name, estimate in estimates.items()}
    rows = [
        [label, *format_interval(estimate)]
        for label, estimate in (points | {"Logging policy": logged_value}).items()
    ]
    return Section(
        "Estimates",
        f"The target is {target_description}. IPS weights each click by its inverse propensity; "
        "SNIPS, quoted above, normalizes the weights to a mean of 1; doubly robust uses them to "
        "correct a reward model.",
        [["", unit, INTERVAL_HEADER], *rows],
        DotChart(unit, points, logged_value),
    )


def _build_warnings(log: AggregatedLog, result: OffPolicyResult) -> list[str]:
    conditions = {
        "The effective sample size is low: use the intervals, not the point estimates.": (
            result.effective_sample_size < _LOW_EFFECTIVE_SAMPLE_SIZE
        ),
        "Coverage is below 100%, so IPS is biased downward. The intervals are widened for it.": (
            result.coverage.high < 1
        ),
        f"The target shows no ad on {result.empty_page_share:.1%} of the decisions.": (
            result.empty_page_share > _MIN_REPORTED_EMPTY_PAGE_SHARE
        ),
        "The log has no decision ids, so the intervals assume independent rows.": (
            not log.has_decision_ids
        ),
    }
    return [warning for warning, applies in conditions.items() if applies]
