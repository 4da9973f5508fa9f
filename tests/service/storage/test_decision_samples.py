from datetime import date
from itertools import batched

import numpy as np
from scipy.stats import chisquare

from policy_core.domain.request import Request
from service.domain.outcomes import DAY_MS
from service.storage.sql.day_range import DayRange
from service.storage.sql.decision_samples import DecisionSampler
from service.storage.sql.decisions import DecisionRepository
from tests.harness.fixtures import parametrize_stores
from tests.service.storage.histories import add_feedback, build_valued_decision, store_decisions


@parametrize_stores("sqlite", "postgresql")
async def test_sample_is_uniform_over_the_decisions_with_features_in_range(engine):
    slot, other_slot = await engine.put_slot(), await engine.put_slot("news")
    request = Request(candidates=(0, 1))
    # The gaps between ids and between times vary, as those of several workers do.
    population = [
        build_valued_decision(slot, index // 20 * DAY_MS + index**3, index**4, request=request)
        for index in range(60)
    ]
    population[19], population[25] = population[25], population[19]
    for batch in batched(population, 7, strict=False):
        plain = build_valued_decision(slot, 0, -1 - batch[0].id)
        other = build_valued_decision(other_slot, 0, 2**40 + batch[0].id, request=request)
        store_decisions(engine.database, [plain, other, *batch])
    store_decisions(engine.database, [add_feedback(population[0], (1,))])
    sampler, rng = DecisionSampler(engine.database), np.random.default_rng(0)
    ids = [decision.id for decision in population]

    async def sample_ids(sample_size=100, **bounds):
        decisions, last_index = await sampler.sample_decisions(slot.id, sample_size, rng, **bounds)
        return sorted(decision.id for decision in decisions), last_index

    assert await sample_ids() == (sorted(ids), 60)
    assert await sample_ids(0) == await sample_ids(after_index=60) == ([], 60)
    assert await sample_ids(after_index=30, through_index=35) == (ids[30:35], 35)
    second_day = date(1970, 1, 2)
    assert (await sample_ids(days=DayRange(second_day, second_day)))[0] == sorted(ids)[20:40]
    sampled_ids = [(await sample_ids(15))[0] for _ in range(60)]
    counts = np.unique(sampled_ids, return_counts=True)[1]
    assert len(counts) == 60
    assert chisquare(counts).pvalue > 0.01

    DecisionRepository(engine.database).prune_expired(population[40].expires_at)
    assert await sample_ids(20) == (ids[40:], 60)
