import asyncio
import threading
from random import Random

import numpy as np

from policy_core.domain.catalog import Catalog
from policy_core.domain.request import Request
from policy_core.planning.ctr_plan import CtrPlan
from service.serving import sampling_batcher
from service.serving.large_requests import MAX_INLINE_AD_COUNT

AD_COUNT = MAX_INLINE_AD_COUNT + 2


class PlanHolder:
    holdout_share = 0.0

    def __init__(self):
        ctrs = np.linspace(0.01, 0.1, AD_COUNT)[None, None]
        self.plan = CtrPlan(Catalog.from_ad_count(AD_COUNT, 1), ctrs)


def test_only_large_scans_leave_the_event_loop(monkeypatch):
    sample_pages, is_inline = sampling_batcher.sample_request_pages, []

    def record_thread(*arguments):
        is_inline.append(threading.current_thread() is threading.main_thread())
        return sample_pages(*arguments)

    async def select_ads(requests):
        batcher, holder = sampling_batcher.SamplingBatcher(Random(0)), PlanHolder()
        return [(await batcher.submit(holder, request)).page.ads for request in requests]

    monkeypatch.setattr(sampling_batcher, "sample_request_pages", record_thread)
    exclusion = Request(exclude=(AD_COUNT - 1,))
    requests = [Request(candidates=(1, 5)), Request(candidates=tuple(range(AD_COUNT)))]
    ads = asyncio.run(select_ads([*requests, exclusion, exclusion]))
    assert ads == [(5,), (AD_COUNT - 1,), (AD_COUNT - 2,), (AD_COUNT - 2,)]
    assert is_inline == [True, False, False, True]  # the first exclusion builds the shortlist
