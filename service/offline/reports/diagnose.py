"""The report of `sortucb diagnose`."""

from typing import Any

from policy_core.evaluation.diagnosis import (
    DiagnosticModel,
    PlacementCounts,
    count_ads,
    count_placements,
)
from policy_core.numeric.count_intervals import compute_wilson_interval
from service.offline.ingest.loader import LoadedLog
from service.offline.reports import best_pages, log_summary
from service.offline.reports.report import (
    INTERVAL_HEADER,
    DotChart,
    LineChart,
    OfflineReport,
    Section,
    format_interval,
)

_MAX_SERIES_COUNT = 8
_MAX_LISTED_ADS = 20
_COUNT_HEADERS = ["impressions", "clicks", "CTR", INTERVAL_HEADER]
_CTR_AXIS_LABEL = "CTR per impression"
_OBSERVATIONAL_WARNING = (
    "The log has no propensities, so it is only observational: the effect of size may be "
    "confounded by the process that selected the size."
)


def build_diagnosis_report(loaded_log: LoadedLog, model: DiagnosticModel | str) -> OfflineReport:
    """Build the report. A `str` for `model` is the reason why no model could be fitted."""
    log = loaded_log.log
    sizes = count_placements(log, by_position=False)
    positions = count_placements(log, by_position=True) if log.has_positions else []
    sections = [_build_size_section(sizes)]
    if positions:
        sections.append(_build_position_section(positions))
    ads = [
        {"ad": ad, "impressions": impressions, "clicks": clicks}
        | {"ctr": compute_wilson_interval(clicks, impressions)}
        for ad, (impressions, clicks) in count_ads(log, _MAX_LISTED_ADS).items()
    ]
    sections.append(_build_ad_section(ads))
    json_fields = {
        "ads": ads,
        "only_clicked_pages": log.has_only_clicked_pages,
        "sizes": [
            _serialize_counts(counts) | {"clicks_per_page": counts.clicks_per_page}
            for counts in sizes
        ],
        "positions": [_serialize_counts(counts) for counts in positions],
        **dict.fromkeys(("best_size", "best_pages", "order", "features")),
        "observational": not loaded_log.is_randomized,
        "log": log_summary.serialize_log_summary(loaded_log),
    }
    if isinstance(model, str):
        conclusion = f"No best size is estimated: {model}."
    else:
        conclusion = best_pages.format_conclusion(log, model)
        unit = log_summary.format_reward_unit(loaded_log)
        sections = [
            best_pages.build_best_pages_section(log, model, unit),
            *(best_pages.build_feature_section(log, feature, unit) for feature in model.features),
            *sections,
            Section("Order of ads", best_pages.format_order_test(log, model), []),
        ]
        json_fields |= best_pages.serialize_model(log, model)
    if not loaded_log.is_randomized:
        conclusion += f" {_OBSERVATIONAL_WARNING}"
    return OfflineReport(
        title=f"Diagnosis of {loaded_log.source_name}",
        conclusion=conclusion,
        statistics=log_summary.format_log_statistics(loaded_log),
        sections=sections,
        notes=log_summary.build_log_notes(loaded_log),
        json_fields=json_fields,
    )


def _build_size_section(sizes: list[PlacementCounts]) -> Section:
    table = [["size", *_COUNT_HEADERS, "clicks per page"]]
    table += [
        [str(counts.size), *_format_counts(counts), f"{counts.clicks_per_page:.3g}"]
        for counts in sizes
    ]
    points = {f"size {counts.size}": counts.ctr for counts in sizes}
    chart = DotChart(_CTR_AXIS_LABEL, points, is_percentage=True)
    return Section("CTR by size", "As logged, not adjusted for which ads were shown.", table, chart)


def _build_position_section(positions: list[PlacementCounts]) -> Section:
    table = [["position", *_COUNT_HEADERS]]
    table += [
        [f"{counts.position} of {counts.size}", *_format_counts(counts)] for counts in positions
    ]
    series = {
        f"size {size}": {
            counts.position or 0: counts.ctr for counts in positions if counts.size == size
        }
        for size in sorted({counts.size for counts in positions})[:_MAX_SERIES_COUNT]
    }
    chart = LineChart("position", _CTR_AXIS_LABEL, series, is_percentage=True)
    return Section("CTR by position", "As logged, within each size.", table, chart)


def _build_ad_section(ads: list[dict[str, Any]]) -> Section:
    table = [["ad", *_COUNT_HEADERS]]
    table += [
        [ad["ad"], f"{ad['impressions']:,}", f"{ad['clicks']:,}", *format_interval(ad["ctr"], "%")]
        for ad in ads
    ]
    description = f"As logged, for up to {_MAX_LISTED_ADS} ads with the most impressions."
    return Section("CTR by ad", description, table)


def _format_counts(counts: PlacementCounts) -> list[str]:
    return [f"{counts.impressions:,}", f"{counts.clicks:,}", *format_interval(counts.ctr, "%")]


def _serialize_counts(counts: PlacementCounts) -> dict[str, Any]:
    json_fields = {name: value for name, value in counts._asdict().items() if value is not None}
    return json_fields | {"ctr": counts.ctr}
