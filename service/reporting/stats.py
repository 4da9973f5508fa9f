"""Answers a `/stats` query from the counters, the stored report and the daily sums."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from policy_core.domain.request import Context
from service.domain.counters import compute_net_totals
from service.domain.errors import InvalidRequestError, StoreUnavailableError
from service.domain.slot import Slot
from service.reporting import filtered_counts
from service.reporting.documents import ReportDetails
from service.reporting.lifts import compute_lift_and_gain, summarize_experiment
from service.reporting.reporter import Reporter, SlotCounters
from service.reporting.serialization import serialize_best_page, serialize_cells, serialize_details
from service.storage.sql.database import Database
from service.storage.sql.day_range import ALL_DAYS, DayRange
from service.storage.sql.statistics import StatisticsRepository

_NULLABLE_FIELDS = ("revenue", "estimated_regret", "lift", "gain", "experiment", "cells", "days")


class StatsQuery(NamedTuple):
    days: DayRange
    by_day: bool
    context: Context


def parse_context(slot: Slot, values_by_feature: Mapping[str, str]) -> Context:
    declared = slot.settings.context_features
    for feature in values_by_feature:
        if feature not in declared:
            raise InvalidRequestError(
                f"context.{feature}: slot {slot.name!r} has context_features={declared}"
            )
    return tuple(sorted(values_by_feature.items()))


def parse_stats_query(
    slot: Slot,
    first_day: date | None,
    last_day: date | None,
    by_day: bool,
    context: Mapping[str, str],
) -> StatsQuery:
    if first_day and last_day and first_day > last_day:
        raise InvalidRequestError(f"from={first_day} is after to={last_day}")
    if len(context) > 1 and (first_day or last_day or by_day):
        raise InvalidRequestError("from, to and by allow at most one context.FEATURE parameter")
    return StatsQuery(DayRange(first_day, last_day), by_day, parse_context(slot, context))


async def build_stats(
    reporter: Reporter, database: Database, slot: Slot, query: StatsQuery
) -> dict[str, Any]:
    """Without a parameter the query also succeeds while SQL is unavailable."""
    counters, statistics = await reporter.read_counters(slot), StatisticsRepository(database)
    slot, snapshot, _ = counters
    stats: dict[str, Any] = dict.fromkeys(_NULLABLE_FIELDS) | {"estimated_fields": []}
    if query.context:
        return stats | await _build_context_stats(reporter, statistics, counters, query)
    summary, details = await reporter.get_report(counters)
    stats |= _serialize_estimates(summary.best_page, details)
    if query == StatsQuery(ALL_DAYS, False, ()):
        with suppress(StoreUnavailableError):
            if database.is_healthy:
                stats |= await _load_sums(statistics, slot, query)
    else:
        stats |= await _load_sums(statistics, slot, query)
    counts = snapshot.counts
    if query.days == ALL_DAYS:
        totals = compute_net_totals(snapshot.totals)
        ctr = totals["clicks"] / totals["impressions"] if totals["impressions"] else None
        stats |= totals | {"ctr": ctr, "estimated_regret": summary.estimated_regret}
    else:
        cell_totals = await statistics.load_cells(slot.id, query.days)
        counts = await asyncio.to_thread(filtered_counts.convert_cell_totals, slot, cell_totals)
    return stats | {"cells": await asyncio.to_thread(serialize_cells, slot, counts)}


async def _load_sums(
    statistics: StatisticsRepository, slot: Slot, query: StatsQuery
) -> dict[str, Any]:
    rows = await statistics.load_totals(slot.id, query.days, by_day=query.by_day)
    lift, gain = compute_lift_and_gain(await statistics.load_holdout_sums(slot.id, query.days))
    experiment_sums = await statistics.load_experiment_sums(slot.id, query.days)
    return filtered_counts.sum_totals(rows) | {
        "days": filtered_counts.sum_totals_by_day(rows) if query.by_day else None,
        "lift": lift,
        "gain": gain,
        "experiment": await asyncio.to_thread(summarize_experiment, experiment_sums),
    }


async def _build_context_stats(
    reporter: Reporter, statistics: StatisticsRepository, counters: SlotCounters, query: StatsQuery
) -> dict[str, Any]:
    (slot, snapshot, _), (days, by_day, context) = counters, query
    rows = await statistics.load_totals(slot.id, days, by_day=by_day, context=context[0])
    summary = await reporter.model_cache.summarize_slot(slot, snapshot, context)
    details = await asyncio.to_thread(serialize_details, slot, summary, [])
    stats = filtered_counts.sum_totals(rows)
    stats |= _serialize_estimates(serialize_best_page(slot, summary), details)
    stats["days"] = filtered_counts.sum_totals_by_day(rows) if by_day else None
    if days != ALL_DAYS:
        return stats
    observations = await reporter.input_loader.load_observations(slot, snapshot.counts)
    counts = await asyncio.to_thread(
        filtered_counts.estimate_context_counts, observations, context, rows
    )
    estimates = {"cells": await asyncio.to_thread(serialize_cells, slot, counts)}
    if len(context) > 1:
        cell_totals = await statistics.load_cells(slot.id)
        estimates |= await asyncio.to_thread(
            filtered_counts.estimate_context_totals, slot, counts, cell_totals
        )
    return stats | estimates | {"estimated_fields": list(estimates)}


def _serialize_estimates(best_page: list[str], details: ReportDetails) -> dict[str, Any]:
    return {
        "best_page": best_page,
        "best_page_value": details.best_net_reward,
        "value_by_size": details.classes,
        "ranking": details.ranking,
    }
