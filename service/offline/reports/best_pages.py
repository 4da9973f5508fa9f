"""The parts of the diagnosis that come from the model: best pages, ad order and context."""

from typing import Any

from policy_core.actions import get_action_space
from policy_core.analysis.order_test import MAX_COMPARED_ADS
from policy_core.domain.catalog import Page
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.diagnosis import DiagnosticModel, FeatureDiagnosis
from policy_core.numeric.count_intervals import compute_wilson_interval
from policy_core.numeric.intervals import Interval
from service.offline.reports.report import INTERVAL_HEADER, DotChart, Section, format_interval

_NO_EVIDENCE = "too little evidence"
_EFFECT_LABELS = {"ctr": "the overall CTR", "size": "the CTR by size", "ads": "single ads' CTRs"}


def format_conclusion(log: AggregatedLog, model: DiagnosticModel) -> str:
    conclusion = _format_best_class(log, model)
    if names := [repr(item.feature) for item in model.features if item.effects]:
        return f"{conclusion} Context that matters: {', '.join(names)}."
    if not model.features:
        return conclusion
    qualifier = " beyond the predicted CTRs" if model.features[0].has_predictions else ""
    return f"{conclusion} No effect of context is detected{qualifier}."


def build_best_pages_section(log: AggregatedLog, model: DiagnosticModel, unit: str) -> Section:
    table, points = [["", unit, INTERVAL_HEADER, "logged clicks per page", "ads (impressions)"]], {}
    for summary in model.classes:
        label = _format_class(log, summary.page_class)
        logged = f"{summary.logged_click_count / max(summary.logged_page_count, 1e-9):.3g}"
        if not summary.has_evidence:
            table.append([label, "", "", logged, _NO_EVIDENCE])
            continue
        ads = zip(summary.best_page.ads, summary.ad_impressions, strict=True)
        ad_names = ", ".join(f"{log.ad_names[ad]} ({impressions:,})" for ad, impressions in ads)
        table.append([label, *format_interval(summary.net_reward), logged, ad_names])
        points[label] = summary.net_reward
    return Section(
        f"Best page of each {_get_class_noun(log)}",
        "The expected reward of the best ads, under a model of ad, size and position effects.",
        table,
        DotChart(unit, points) if points else None,
    )


def build_feature_section(log: AggregatedLog, feature: FeatureDiagnosis, unit: str) -> Section:
    table = [["value", "impressions", "clicks", "CTR", INTERVAL_HEADER]]
    has_pages = bool(feature.effects) or feature.has_predictions
    table[0] += [unit, "best page"] if has_pages else []
    for value, impressions, clicks, best in feature.values:
        row = ["(missing)" if value is None else value, f"{impressions:,}", f"{clicks:,}"]
        row += format_interval(compute_wilson_interval(clicks, impressions), "%")
        if best:
            ad_names = ", ".join(log.ad_names[ad] for ad in best.page.ads) or "no ads"
            row += [format_interval(best.net_reward)[0], f"size {len(best.page.ads)}: {ad_names}"]
        elif has_pages:
            row += ["", _NO_EVIDENCE]
        table.append(row)
    finding = "No effect is detected, which does not show that there is none."
    if feature.effects:
        finding = f"It affects {' and '.join(_EFFECT_LABELS[item] for item in feature.effects)}."
    if feature.has_predictions:
        finding += " An effect that the predicted CTRs explain shows only in the best pages."
    listed = f"Counts as logged, for {len(feature.values)} of {feature.value_count:,} values."
    return Section(f"Context: {feature.feature}", f"{finding} {listed}", table)


def format_order_test(log: AggregatedLog, model: DiagnosticModel) -> str:
    p_value, noun = model.order_test.p_value, _get_class_noun(log)
    if len(model.classes) == 1:
        return f"Testing whether the order of ads is preserved requires two {noun}s."
    if reversal := model.order_test.reversal:
        return (
            f"Not preserved (p = {p_value:.2g}): ad {log.ad_names[reversal.ad]!r} ranks above "
            f"{log.ad_names[reversal.other_ad]!r} at "
            f"{_format_class(log, reversal.higher_in_class)}, and below it at "
            f"{_format_class(log, reversal.lower_in_class)}. The paper's policies assume one order."
        )
    return (
        f"No evidence that it changes with the {noun} (p = {p_value:.2g}), among up to "
        f"{MAX_COMPARED_ADS} ads with the most clicks. The test has low power on a small log."
    )


def serialize_model(log: AggregatedLog, model: DiagnosticModel) -> dict[str, Any]:
    best_pages = [
        _serialize_page(log, summary.best_page, summary.net_reward)
        | {"impressions": summary.ad_impressions}
        for summary in model.classes
        if summary.has_evidence
    ]
    json_fields = {
        "best_pages": best_pages,
        "features": [_serialize_feature(log, feature) for feature in model.features],
    }
    if len(model.classes) == 1:
        return json_fields
    order_test = model.order_test
    return json_fields | {
        "best_size": None if model.best_page is None else len(model.best_page.ads),
        "order": {"p_value": order_test.p_value, "contradicted": order_test.is_rejected},
    }


def _serialize_feature(log: AggregatedLog, feature: FeatureDiagnosis) -> dict[str, Any]:
    values = [
        {"value": value, "impressions": impressions, "clicks": clicks}
        | {"ctr": compute_wilson_interval(clicks, impressions)}
        | {"best_page": best and _serialize_page(log, best.page, best.net_reward)}
        for value, impressions, clicks, best in feature.values
    ]
    return feature._asdict() | {"values": values}


def _serialize_page(log: AggregatedLog, page: Page, net_reward: Interval) -> dict[str, Any]:
    return {
        "size": len(page.ads),
        "layout": log.class_names[page.page_class - 1] if page.page_class else None,
        "ads": [log.ad_names[ad] for ad in page.ads],
        **net_reward._asdict(),
    }


def _format_best_class(log: AggregatedLog, model: DiagnosticModel) -> str:
    if len(model.classes) == 1:
        [summary] = model.classes
        label = _format_class(log, summary.page_class)
        suffix = "" if summary.has_evidence else f" There is {_NO_EVIDENCE} to name a best page."
        return f"The log contains only {label}, so it cannot be compared with another.{suffix}"
    if model.best_page is not None and not model.best_page.ads:
        return "The estimated best is the empty page: every other page costs more than it earns."
    if model.best_class is None:
        return f"There is {_NO_EVIDENCE} to name a best {_get_class_noun(log)} or page."
    best_label = _format_class(log, model.best_class.page_class)
    if labels := [_format_class(log, summary.page_class) for summary in model.overlapping_classes]:
        return f"The estimated best is {best_label}, but {' or '.join(labels)} may be as good."
    return f"The estimated best is {best_label}; no other interval overlaps its interval."


def _get_class_noun(log: AggregatedLog) -> str:
    return "layout" if get_action_space(log.catalog).has_layouts else "size"


def _format_class(log: AggregatedLog, page_class: int) -> str:
    if get_action_space(log.catalog).has_layouts:
        return f"layout {log.class_names[page_class - 1]}"
    return f"size {page_class}"
