"""The observations that reach the policy, and the budget of refits."""

from service.serving.training_input import RefitBudget, TrainingInput
from service.storage.observation_cache import TrainingData
from tests.harness.fixtures import parametrize_stores
from tests.harness.waiting import wait_until_async

pytestmark = parametrize_stores("sqlite")


class ChangingCache:
    async def refresh(self, half_life_s):
        return TrainingData(object())


async def test_expensive_refit_waits_for_growth_and_a_cheap_one_does_not(engine, clock):
    slot = await engine.put_slot()
    training_input = TrainingInput(ChangingCache(), RefitBudget(), clock)
    training_input.record_refit(0.001, round_count=1000)
    assert await training_input.refresh(slot, 1001)
    training_input.record_refit(1000.0, round_count=1000)
    assert not await training_input.refresh(slot, 1100)
    assert await training_input.refresh(slot, 1300)


async def test_requests_with_candidates_give_the_plan_a_request_model(engine):
    slot = await engine.put_slot(max_size=1)

    async def has_request_model():
        await engine.send_feedback(await engine.select_page(candidates=["a", "b"]), clicked=[])
        cached_plan, _ = await engine.plan_scheduler.refresh_plan(slot)
        return cached_plan.plan.request_effects is not None

    await wait_until_async(has_request_model)
