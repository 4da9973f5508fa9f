"""The report of `sortucb replay`."""

from typing import Any

import numpy as np

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.off_policy import estimate_logged_value
from policy_core.evaluation.replay import ReplayResult
from policy_core.numeric.intervals import Interval
from service.offline.ingest.loader import LoadedLog
from service.offline.reports import log_summary
from service.offline.reports.report import (
    INTERVAL_HEADER,
    LineChart,
    OfflineReport,
    Section,
    format_interval,
)

_CURVE_POINT_COUNT = 60
_CURVE_START_CLICK_COUNT = 10
"""Expected clicks at a curve's first point. Earlier intervals are too wide to be informative."""


def build_replay_report(
    loaded_log: LoadedLog, replayable_log: AggregatedLog, results: dict[str, ReplayResult]
) -> OfflineReport:
    log, unit = loaded_log.log, log_summary.format_reward_unit(loaded_log)
    logged_value = estimate_logged_value(log)
    replayable_share = replayable_log.decision_count / log.decision_count
    start_round = (
        _CURVE_START_CLICK_COUNT
        * replayable_log.decision_count
        / max(replayable_log.click_count, 1)
    )
    curves = {name: _compute_curve(result, start_round) for name, result in results.items()}
    learning_section = Section(
        "Learning",
        "A policy starts with no data, so its cumulative mean includes the cost of exploration.",
        [],
        LineChart("rounds", f"cumulative mean {unit}", curves, logged_value, has_log_x_axis=True),
    )
    return OfflineReport(
        title=f"Replay on {loaded_log.source_name}",
        conclusion=_format_conclusion(results, logged_value, unit),
        statistics=log_summary.format_log_statistics(loaded_log)
        | {"usable for replay": f"{100 * replayable_share:.3g}%"},
        sections=[
            _build_comparison_section(results, replayable_log, logged_value, unit),
            learning_section,
        ],
        notes=[
            *_build_assumption_notes(log, replayable_share),
            *_build_exhaustion_notes(results),
            *log_summary.build_log_notes(loaded_log),
        ],
        json_fields={
            "policies": {
                name: _serialize_result(result, replayable_log, curves[name])
                for name, result in results.items()
            },
            "best_policy": _find_best_policy(results),
            "logged": logged_value,
            "unit": unit,
            "by": log.granularity,
            "usable": {"impressions": replayable_log.impression_count, "share": replayable_share},
            "log": log_summary.serialize_log_summary(loaded_log),
        },
    )


def _find_best_policy(results: dict[str, ReplayResult]) -> str | None:
    """Return the policy whose interval is above all the others, over the rounds that all ran."""
    common_rounds = _count_common_rounds(results)
    values = {name: result.estimate_value(common_rounds) for name, result in results.items()}
    best_name = max(values, key=lambda name: values[name].value)
    best_value = values.pop(best_name)
    is_separated = values and all(value.high < best_value.low for value in values.values())
    return best_name if is_separated else None


def _count_common_rounds(results: dict[str, ReplayResult]) -> int:
    return min(min(result.round_counts) for result in results.values())


def _format_conclusion(results: dict[str, ReplayResult], logged_value: Interval, unit: str) -> str:
    logged_text = f"The logging policy's value is {format_interval(logged_value)[0]}."
    if len(results) == 1:
        [(name, result)] = results.items()
        value_text, interval_text = format_interval(result.estimate_value())
        return (
            f"Over its first {result.mean_round_count:,} rounds, the estimated value of {name} is "
            f"{value_text} {unit} ({interval_text}). {logged_text}"
        )
    common_rounds = _count_common_rounds(results)
    scope = f"Over the first {common_rounds:,} rounds"
    if (best_name := _find_best_policy(results)) is None:
        return f"{scope}, the intervals overlap, so no policy is shown to be best. {logged_text}"
    value_text, interval_text = format_interval(results[best_name].estimate_value(common_rounds))
    return (
        f"{scope}, {best_name} is best, with {value_text} {unit} ({interval_text}); "
        f"no other interval overlaps its interval. {logged_text}"
    )


def _build_comparison_section(
    results: dict[str, ReplayResult],
    replayable_log: AggregatedLog,
    logged_value: Interval,
    unit: str,
) -> Section:
    common_rounds = _count_common_rounds(results)
    table = [["policy", unit, INTERVAL_HEADER, "rounds", "rows used", f"first {common_rounds:,}"]]
    table += [
        [
            name,
            *format_interval(result.estimate_value()),
            f"{result.mean_round_count:,}",
            f"{result.mean_impression_count / replayable_log.impression_count:.1%}",
            format_interval(result.estimate_value(common_rounds))[0],
        ]
        for name, result in results.items()
    ]
    table.append(["logging policy", *format_interval(logged_value), "", "", ""])
    run_count = len(next(iter(results.values())).runs)
    description = f"Means of {run_count} runs over the usable rows, each with a new shuffle."
    if run_count == 1:
        description = "One run over the usable rows. Its interval excludes between-run variance."
    if len(results) == 1:
        return Section("Policies", description, [row[:-1] for row in table])
    description += " The last column compares the policies over the same number of rounds."
    return Section("Policies", description, table)


def _build_assumption_notes(log: AggregatedLog, replayable_share: float) -> list[str]:
    notes = [
        log_summary.GRANULARITY_ASSUMPTIONS[log.granularity],
        "The rows are shuffled: click rates must be stationary.",
    ]
    if replayable_share < 1:
        notes.append(
            "Only uniformly sampled rows are used, such as the holdout's. "
            "Rows that an adaptive policy selected would bias a replay."
        )
    return notes


def _build_exhaustion_notes(results: dict[str, ReplayResult]) -> list[str]:
    return [
        f"{name} exhausted the log after about {result.mean_round_count:,} rounds, before the "
        f"horizon of {result.horizon:,}."
        for name, result in results.items()
        if result.is_log_exhausted
    ]


def _compute_curve(result: ReplayResult, start_round: float) -> dict[int, Interval]:
    """Return the cumulative mean value at log-spaced rounds, up to the end of the shortest run."""
    last_round = min(result.round_counts)
    first_round = max(min(start_round, last_round / 10), 1)
    rounds = np.geomspace(first_round, last_round, _CURVE_POINT_COUNT).round().astype(int)
    return {round_count: result.estimate_value(round_count) for round_count in rounds.tolist()}


def _serialize_result(
    result: ReplayResult, replayable_log: AggregatedLog, curve: dict[int, Interval]
) -> dict[str, Any]:
    return {
        **result.estimate_value()._asdict(),
        "rounds": result.mean_round_count,
        "rounds_by_run": result.round_counts,
        "ran_out": result.is_log_exhausted,
        "share_used": result.mean_impression_count / replayable_log.impression_count,
        "curve": [{"rounds": rounds, **value._asdict()} for rounds, value in curve.items()],
    }
