"""Samples the pages of all requests with features in one event-loop iteration, by plan."""

import asyncio
from collections import defaultdict
from functools import partial
from random import Random

from policy_core.domain.request import Request
from policy_core.planning.sampling import SampledPage, sample_request_pages
from service.runtime.tasks import spawn_task
from service.serving.cached_plan import CachedPlan
from service.serving.large_requests import MAX_INLINE_AD_COUNT, run_in_background

type _PendingRequest = tuple[Request, asyncio.Future[SampledPage]]

_MAX_INLINE_BATCH_AD_COUNT = 4 * MAX_INLINE_AD_COUNT
"""Short lists cost less per ad than long ones, which are scored in double precision."""


class SamplingBatcher:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._pending: defaultdict[CachedPlan, list[_PendingRequest]] = defaultdict(list)

    def submit(self, cached_plan: CachedPlan, request: Request) -> asyncio.Future[SampledPage]:
        loop = asyncio.get_running_loop()
        if cached_plan not in self._pending:
            spawn_task(self._sample_pending(cached_plan))
        future: asyncio.Future[SampledPage] = loop.create_future()
        self._pending[cached_plan].append((request, future))
        return future

    async def _sample_pending(self, cached_plan: CachedPlan) -> None:
        entries, plan = self._pending.pop(cached_plan), cached_plan.plan
        requests = [request for request, _ in entries]
        sample = partial(sample_request_pages, plan, requests, cached_plan.holdout_share, self._rng)
        try:
            ad_counts = list(map(plan.count_scanned_ads, requests))
            is_large = (
                max(ad_counts) > MAX_INLINE_AD_COUNT or sum(ad_counts) > _MAX_INLINE_BATCH_AD_COUNT
            )
            pages = await run_in_background(sample) if is_large else sample()
        except Exception as error:
            for _, future in entries:
                if not future.cancelled():
                    future.set_exception(error)
        else:
            for (_, future), page in zip(entries, pages, strict=True):
                if not future.cancelled():
                    future.set_result(page)
