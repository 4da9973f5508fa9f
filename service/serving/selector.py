"""The select operations: validate a request, sample its page, and store the decision."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random

from policy_core.planning.sampling import SampledPage
from service.domain.decision_ids import DecisionIdSigner
from service.domain.errors import InvalidRequestError, ServiceError, StoreUnavailableError
from service.domain.experiment import GroupAssigner
from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.schemas import limits
from service.schemas.serving import SelectBatchRequest, SelectRequest, SelectResponse
from service.serving.cached_plan import CachedPlan
from service.serving.decision_writer import DecisionWriter
from service.serving.large_requests import MAX_INLINE_AD_COUNT, run_in_background
from service.serving.plan_scheduler import PlanScheduler
from service.serving.request_parsing import list_ad_names, parse_baseline, parse_select_request
from service.serving.sampling_batcher import SamplingBatcher
from service.serving.selection import Selection
from service.serving.slot_registry import SlotRegistry

type _SubmittedDecision = tuple[SelectResponse, asyncio.Future[bool]]
"""A response, and whether its decision was stored in time."""


class Selector:
    def __init__(
        self,
        registry: SlotRegistry,
        scheduler: PlanScheduler,
        writers: Sequence[DecisionWriter],
        secret: bytes,
        clock: Clock,
    ) -> None:
        self._registry = registry
        self._scheduler = scheduler
        self._writers = writers
        self._clock = clock
        self._rng = Random()
        self._signer = DecisionIdSigner(secret)
        self._assigner = GroupAssigner(secret, self._rng)
        self._batcher = SamplingBatcher(self._rng)
        self.decision_ids: Iterator[int] = iter(())
        """The unused part of this worker's lease."""

    async def select(self, message: SelectRequest) -> SelectResponse:
        selection = await self._prepare_selection(message)
        page = self._sample_page(selection)
        response, ack_future = self._submit_decision(
            selection, page if isinstance(page, SampledPage) else await page
        )
        response.degraded = response.degraded or not await ack_future
        return response

    async def select_batch(self, batch: SelectBatchRequest) -> list[SelectResponse | ServiceError]:
        """Return one result per item, in order. A rejected item does not affect the others."""
        results: dict[int, SelectResponse | ServiceError] = {}
        selections: dict[int, Selection] = {}
        for index, message in enumerate(batch.items):
            try:
                selections[index] = await self._prepare_selection(message)
            except ServiceError as error:
                results[index] = error
        submit_all = self._submit_distinct if batch.distinct_ads else self._submit_independent
        for index, outcome in zip(
            selections, await submit_all([*selections.values()]), strict=True
        ):
            if isinstance(outcome, ServiceError):
                results[index] = outcome
            else:
                response, ack_future = outcome
                response.degraded = response.degraded or not await ack_future
                results[index] = response
        return [results[index] for index in range(len(batch.items))]

    async def _submit_independent(
        self, selections: list[Selection]
    ) -> list[_SubmittedDecision | ServiceError]:
        pages = list(map(self._sample_page, selections))
        return [
            self._submit_decision(selection, page if isinstance(page, SampledPage) else await page)
            for selection, page in zip(selections, pages, strict=True)
        ]

    async def _submit_distinct(
        self, selections: list[Selection]
    ) -> list[_SubmittedDecision | ServiceError]:
        """Sample in order. Each decision stores its exclusions, so its propensity is exact."""
        outcomes: list[_SubmittedDecision | ServiceError] = []
        shown_names: set[str] = set()
        fixed_names = [selection.list_fixed_ads() for selection in selections]
        for index, selection in enumerate(selections):
            try:
                selection.exclude_ads(shown_names, set().union(*fixed_names[index + 1 :]))
            except ServiceError as error:
                outcomes.append(error)
                continue
            page = self._sample_page(selection)
            page = page if isinstance(page, SampledPage) else await page
            outcomes.append(submitted := self._submit_decision(selection, page))
            shown_names.update(submitted[0].ads)
        return outcomes

    async def _prepare_selection(self, message: SelectRequest) -> Selection:
        registry, scheduler = self._registry, self._scheduler
        slot = registry.slots_by_name.get(message.slot) or await registry.load_slot(message.slot)
        if slot.settings.add_unknown_ads and (names := list_ad_names(message)):
            slot = await registry.admit_candidates(slot, names)
            _require_fixed_ads(slot, message)
        cached_plan, is_store_available = scheduler.get_cached_plan(slot), True
        if cached_plan is None:
            cached_plan, is_store_available = await scheduler.refresh_plan(slot)
        try:
            if len(message.candidates or ()) + len(message.exclude or ()) > MAX_INLINE_AD_COUNT:
                return await run_in_background(
                    partial(self._parse_message, message, cached_plan, is_store_available)
                )
            return self._parse_message(message, cached_plan, is_store_available)
        except InvalidRequestError:
            # The request may rely on a change that this worker, or its plan, does not have yet.
            slot = await self._load_latest_revision(slot)
            if slot.revision <= cached_plan.slot.revision:
                raise
            return self._parse_message(message, *await scheduler.refresh_plan(slot))

    async def _load_latest_revision(self, slot: Slot) -> Slot:
        await self._registry.refresh_if_available()
        return self._registry.slots_by_id.get(slot.id, slot)

    def _parse_message(
        self, message: SelectRequest, cached_plan: CachedPlan, is_store_available: bool
    ) -> Selection:
        slot = cached_plan.slot
        request, unknown_candidates = parse_select_request(slot, message)
        selection = Selection(message, cached_plan, is_store_available, request, unknown_candidates)
        if message.baseline is not None:
            selection.baseline = parse_baseline(slot, message.baseline)
            share = slot.settings.treatment_share
            selection.assignment = self._assigner.assign_group(message.unit_id, share)
        return selection

    def _sample_page(self, selection: Selection) -> SampledPage | asyncio.Future[SampledPage]:
        """A control request is sampled too, to count how often the policy would have differed."""
        cached_plan, request = selection.cached_plan, selection.request
        if request.has_features:
            return self._batcher.submit(cached_plan, request)
        return cached_plan.get_distribution(request).sample_page(self._rng)

    def _submit_decision(self, selection: Selection, page: SampledPage) -> _SubmittedDecision:
        slot = selection.cached_plan.slot
        decision = selection.build_decision(
            page, next(self.decision_ids), self._clock.get_time_ms()
        )
        response = SelectResponse(
            self._signer.sign_id(decision.id, slot.id, decision.expires_at),
            slot.get_ad_names((selection.control_page or page.page).ads),
            selection.cached_plan.plan.phase,
            decision.policy,
            decision.propensity,
            decision.holdout,
            not selection.is_store_available,
            slot.get_class_name(decision.page_class),
            selection.unknown_candidates,
            decision.experiment_group,
        )
        return response, self._writers[slot.id % len(self._writers)].submit(decision)


def _require_fixed_ads(slot: Slot, message: SelectRequest) -> None:
    """Raise if `add_unknown_ads` could not add an ad of `pinned` or `baseline`."""
    for name in (*(message.pinned or ()), *(message.baseline or ())):
        if slot.has_ad(name):
            continue
        if slot.ad_count >= limits.MAX_ADS:
            raise InvalidRequestError(f"cannot add ad {name!r}: the slot has {limits.MAX_ADS} ads")
        raise StoreUnavailableError("the database", f"ad {name!r} was not saved in time")
