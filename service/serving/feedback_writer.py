"""Applies feedback to the decisions of one partition, by batched compare-and-set."""

import asyncio
from collections.abc import Collection
from typing import Literal

from policy_core.domain.catalog import MAX_SIZE
from service.domain.decision import Decision, FeedbackEvent, apply_feedback
from service.domain.errors import DecisionNotStoredError, ServiceError, StoreUnavailableError
from service.runtime.tasks import spawn_task
from service.storage.base import Store

type FeedbackResult = Literal["recorded", "duplicate"] | ServiceError

MAX_BATCH_SIZE = 500
MAX_COMMIT_ATTEMPTS = MAX_SIZE + 3
"""A decision changes at most MAX_SIZE + 2 times: per click, for `shown`, and for an empty report.

Each conflict means that another worker made one of those changes, so contention alone cannot
exhaust the attempts.
"""
NOT_STORED_MESSAGE = "the decision is not stored yet; try again"


class FeedbackWriter:
    def __init__(self, store: Store, partition: int) -> None:
        self._store = store
        self._partition = partition
        self._pending: list[
            tuple[Collection[FeedbackEvent], asyncio.Future[list[FeedbackResult]]]
        ] = []
        self._flush_task: asyncio.Task[None] | None = None

    def submit(self, events: Collection[FeedbackEvent]) -> asyncio.Future[list[FeedbackResult]]:
        """Return a future of one result per event, set once all are committed or rejected."""
        future: asyncio.Future[list[FeedbackResult]] = asyncio.get_running_loop().create_future()
        self._pending.append((events, future))
        self._flush_task = self._flush_task or spawn_task(self._flush_pending())
        return future

    async def _flush_pending(self) -> None:
        while self._pending:
            submissions, self._pending = self._pending, []
            all_events = [event for events, _ in submissions for event in events]
            try:
                results = await self._commit_events(all_events)
            except Exception as error:
                for _, future in submissions:
                    if not future.cancelled():
                        future.set_exception(error)
                continue
            start = 0
            for events, future in submissions:
                if not future.cancelled():
                    future.set_result(results[start : start + len(events)])
                start += len(events)
        self._flush_task = None

    async def _commit_events(self, events: list[FeedbackEvent]) -> list[FeedbackResult]:
        results: list[FeedbackResult] = []
        try:
            for start in range(0, len(events), MAX_BATCH_SIZE):
                results += await self._commit_with_retries(events[start : start + MAX_BATCH_SIZE])
        except ServiceError as store_error:
            results += [store_error] * (len(events) - len(results))
        return results

    async def _commit_with_retries(self, events: list[FeedbackEvent]) -> list[FeedbackResult]:
        """Commit `events`, and retry those whose decision another worker changed concurrently."""
        results: dict[int, FeedbackResult] = {}  # by event index, in order
        pending = dict(enumerate(events))
        for _ in range(MAX_COMMIT_ATTEMPTS):
            attempt_results, conflicting_ids = await self._attempt_commit(pending.values())
            results.update(zip(pending, attempt_results, strict=True))
            if not conflicting_ids:
                break
            pending = {
                index: event
                for index, event in pending.items()
                if event.decision_id in conflicting_ids
            }
        else:
            cause = f"compare-and-set conflicted {MAX_COMMIT_ATTEMPTS} times"
            results.update(dict.fromkeys(pending, StoreUnavailableError("the store", cause)))
        return list(results.values())

    async def _attempt_commit(
        self, events: Collection[FeedbackEvent]
    ) -> tuple[list[FeedbackResult], set[int]]:
        """Read, apply and commit once. Return the results and the conflicting decision ids."""
        decision_ids = {event.decision_id for event in events}
        stored = await self._store.read_decisions(self._partition, decision_ids)
        updated = stored.copy()
        results = [_apply_event(updated, event) for event in events]
        changes = [
            (stored[decision_id], decision)
            for decision_id, decision in updated.items()
            if decision is not stored[decision_id]
        ]
        if not changes:
            return results, set()
        return results, await self._store.commit_changes(self._partition, changes)


def _apply_event(decisions: dict[int, Decision], event: FeedbackEvent) -> FeedbackResult:
    """Replace the event's decision in `decisions` by the updated one."""
    previous = decisions.get(event.decision_id)
    if previous is None:
        return DecisionNotStoredError(NOT_STORED_MESSAGE)
    try:
        updated = decisions[event.decision_id] = apply_feedback(previous, event)
    except ServiceError as error:
        return error
    return "duplicate" if updated is previous else "recorded"
