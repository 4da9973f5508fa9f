"""Batching, stall detection and buffering of new decisions."""

import asyncio
import logging
from types import SimpleNamespace

import pytest

from service.serving.decision_batches import MAX_BATCH_WEIGHT, MIN_BATCH_SIZE_LIMIT, BatchQueue
from service.serving.decision_writer import DecisionWriter
from service.serving.degradation_logger import RECOVERY_INTERVAL_S, DegradationLogger
from service.serving.outage_buffer import OutageBuffer
from tests.harness.fixtures import parametrize_stores
from tests.service.storage.builders import build_decision


def get_batch_sizes(queue):
    return [len(batch.decisions) for batch in queue.batches]


async def test_batch_closes_at_the_weight_limit():
    queue = BatchQueue()
    for _ in range(5):
        queue.append_decision(object(), MAX_BATCH_WEIGHT // 2)
    assert get_batch_sizes(queue) == [2, 2, 1]


async def test_batch_being_committed_accepts_no_decision():
    queue = BatchQueue()
    queue.append_decision(object(), 1)
    sealed_batch = queue.seal_first_batch(is_stalled=False)
    assert queue.append_decision(object(), 1) is not sealed_batch


async def test_batch_size_limit_is_half_of_the_decisions_in_flight():
    queue, limit = BatchQueue(), MIN_BATCH_SIZE_LIMIT
    for _ in range(4 * limit):
        queue.append_decision(object(), 1)
    assert get_batch_sizes(queue) == [limit, limit, 2 * limit]  # the third batch has no size limit
    queue.seal_first_batch(is_stalled=False)
    queue.batches.popleft()
    queue.batches.popleft()
    for _ in range(2 * limit + 1):
        queue.append_decision(object(), 1)
    assert get_batch_sizes(queue) == [2 * limit, 2 * limit, 1]


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Advances its clock to the next timer instead of waiting for it."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector.select = self._advance_time

    def time(self):
        return self._now

    def _advance_time(self, timeout_s):
        self._now += timeout_s
        return []


def submit_decisions(clock, round_trip_s, interval_s, decision_count=200):
    """Return (is stored, wait in seconds) per decision, with a store timeout of 25 ms."""

    async def submit_decision(writer, index):
        await asyncio.sleep(index * interval_s)
        slot = SimpleNamespace(id=1, revision=1)
        is_stored = await writer.submit(build_decision(slot, clock.get_time_ms()))
        return is_stored, asyncio.get_running_loop().time() - index * interval_s

    async def submit_all():
        store = SimpleNamespace(
            timeout_s=0.025, commit_changes=lambda *_: asyncio.sleep(round_trip_s)
        )
        writer = DecisionWriter(store, 0, OutageBuffer(10_000, lambda count: None), clock)
        return await asyncio.gather(
            *(submit_decision(writer, index) for index in range(decision_count))
        )

    return asyncio.run(submit_all(), loop_factory=VirtualTimeLoop)


@pytest.mark.parametrize("round_trip_s", [0.013, 0.024])
@pytest.mark.parametrize("interval_s", [0.0005, 0.01])
def test_round_trip_within_the_timeout_degrades_no_response(clock, round_trip_s, interval_s):
    assert all(is_stored for is_stored, _ in submit_decisions(clock, round_trip_s, interval_s))


def test_unresponsive_store_delays_only_the_first_responses_and_is_logged_once(clock, caplog):
    results = submit_decisions(clock, round_trip_s=100, interval_s=0.01)
    expected_waits_s = [0.025, 0.015, 0.005] + [0] * 197
    assert results == [(False, pytest.approx(wait_s, abs=1e-6)) for wait_s in expected_waits_s]
    assert caplog.messages == ["responses are degraded: a commit exceeded the timeout of 25 ms"]


def test_wait_behind_queued_commits_is_limited_to_three_timeouts(clock):
    results = submit_decisions(clock, round_trip_s=0.024, interval_s=0, decision_count=2000)
    assert {is_stored for is_stored, _ in results} == {True, False}
    assert max(wait_s for _, wait_s in results) == pytest.approx(0.075)


def test_recovery_is_logged_only_after_an_interval_without_degradation(caplog):
    caplog.set_level(logging.INFO)
    times_s = iter([0, 1, 2, 2 + RECOVERY_INTERVAL_S])
    logger = DegradationLogger(SimpleNamespace(get_monotonic_time=times_s.__next__))
    for _ in range(2):
        logger.record_degradation("reason")
        logger.record_commit()
    assert caplog.messages == ["responses are degraded: reason", "responses are no longer degraded"]


@parametrize_stores("redis+sqlite")
async def test_cancelled_request_does_not_affect_the_others_of_its_batch(engine, clock):
    slot = await engine.put_slot()
    decisions = [build_decision(slot, clock.get_time_ms(), decision_id=index) for index in (1, 2)]
    cancelled_future, other_future = map(engine.decision_writers[0].submit, decisions)
    cancelled_future.cancel()
    assert await other_future is True
    assert (await engine.get_totals())["decisions"] == 2


@parametrize_stores("redis+sqlite")
async def test_responses_recover_from_a_stall_under_continuous_traffic(engine, redis):
    await engine.put_slot()
    await engine.select_page()
    engine.store.timeout_s = 0.02
    redis.suspend()
    assert (await engine.select_page())["degraded"]
    engine.store.timeout_s = 30
    redis.resume()
    decision_count = 3
    while decision_count < 20_000 and (await engine.select_page())["degraded"]:
        decision_count += 1
        await asyncio.sleep(0)
    assert decision_count < 20_000
    await engine.decision_writers[0].drain()
    assert (await engine.get_totals())["decisions"] == decision_count
