"""Answers why an ad is or is not shown."""

import asyncio

import numpy as np

from policy_core.analysis.explanation import AdExplanation, explain_ad
from policy_core.analysis.summary import SlotSummary
from policy_core.domain.request import Context, Request
from service.domain.ad import AdStatus
from service.domain.errors import UnknownAdError
from service.domain.slot import Slot
from service.reporting.filtered_counts import estimate_context_counts
from service.reporting.reporter import Reporter
from service.reporting.serialization import get_class_label
from service.schemas.stats import ExplanationReason, ExplanationResponse, IntervalSchema
from service.storage.sql.database import Database
from service.storage.sql.decision_samples import DecisionSampler
from service.storage.sql.statistics import StatisticsRepository

REQUEST_SAMPLE_SIZE = 2_000


async def build_explanation(
    reporter: Reporter, database: Database, slot: Slot, ad_name: str, context: Context
) -> ExplanationResponse:
    slot, snapshot, _ = await reporter.read_counters(slot)
    if ad_name not in slot.ad_indices:
        raise UnknownAdError(f"slot {slot.name!r} has no ad {ad_name!r}")
    ad, counts = slot.ad_indices[ad_name], snapshot.counts
    summary = await reporter.model_cache.summarize_slot(slot, snapshot, context)
    requests, featured_count = await _sample_requests(database, slot, context)
    featureless_weight: float = sum(
        count for stratum, count in counts.decisions.items() if not stratum.segment.restricted
    )
    if context:
        totals = await StatisticsRepository(database).load_totals(slot.id, context=context[0])
        observations = await reporter.input_loader.load_observations(slot, counts)
        counts = await asyncio.to_thread(estimate_context_counts, observations, context, totals)
        featureless_weight = 0
    elif requests:
        featureless_weight *= len(requests) / featured_count
    explanation = await asyncio.to_thread(explain_ad, summary, ad, requests, featureless_weight)
    is_ad, status = counts.cells.ad == ad, slot.ads[ad].status
    return ExplanationResponse(
        slot=slot.name,
        ad=ad_name,
        status=status,
        reason=_select_reason(status, explanation, summary),
        eligible_share=explanation.eligible_share,
        impressions=int(counts.impressions[is_ad].sum()),
        clicks=int(counts.clicks[is_ad].sum()),
        ctr=IntervalSchema(**explanation.ctr._asdict()),
        ctr_class=get_class_label(slot, summary.ad_ranking.page_class),
        rank=explanation.rank,
        value=slot.ads[ad].value,
        mean_bid=explanation.mean_bid,
        entry_bid=explanation.entry_bid,
        estimated_fields=["impressions", "clicks"] if context else [],
    )


async def _sample_requests(
    database: Database, slot: Slot, context: Context
) -> tuple[list[Request], int]:
    """Return a sample of the requests that match `context`, and the count of all with features."""
    decisions, last_index = await DecisionSampler(database).sample_decisions(
        slot.id, REQUEST_SAMPLE_SIZE, np.random.default_rng(slot.id)
    )
    requests = [
        slot.numbering.convert_request_to_indices(decision.request)
        for decision in decisions
        if decision.revision <= slot.revision and set(context) <= set(decision.request.context)
    ]
    return requests, last_index


def _select_reason(
    status: AdStatus, explanation: AdExplanation, summary: SlotSummary
) -> ExplanationReason:
    if status != "active":
        return status
    if explanation.eligible_share == 0:
        return "never_eligible"
    if summary.best_page is None:
        return "too_little_evidence"
    entry_bid = explanation.entry_bid
    is_selected = entry_bid is not None and entry_bid <= explanation.mean_bid
    return "on_best_page" if is_selected else "outranked"
