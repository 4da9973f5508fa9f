"""The select and feedback operations, independent of HTTP."""

import asyncio
from collections.abc import Callable, Sequence
from operator import length_hint

from service.config import Config
from service.domain.decision import Decision, FeedbackEvent
from service.domain.decision_ids import DecisionIdSigner
from service.domain.errors import (
    AdNotOnPageError,
    DecisionNotRetainedError,
    DecisionNotStoredError,
    ServiceError,
    StoreUnavailableError,
    WindowClosedError,
)
from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.runtime.tasks import run_periodically, spawn_task
from service.schemas.serving import FeedbackRequest
from service.serving.decision_writer import DecisionWriter
from service.serving.feedback_writer import NOT_STORED_MESSAGE, FeedbackResult, FeedbackWriter
from service.serving.outage_buffer import OutageBuffer
from service.serving.plan_scheduler import PlanScheduler
from service.serving.request_parsing import parse_feedback
from service.serving.selector import Selector
from service.serving.slot_registry import SlotRegistry
from service.storage.factory import open_store
from service.storage.sql.database import Database
from service.storage.sql.decisions import DecisionRepository
from service.storage.sql.id_leases import LEASE_SIZE, IdLeaseRepository

POLL_INTERVAL_S = 0.1
_DRAIN_TIMEOUT_S = 5.0
_WARM_CONNECTION_COUNT = 3


class Engine:
    def __init__(
        self,
        config: Config,
        clock: Clock | None = None,
        on_drop: Callable[[int], None] = lambda decision_count: None,
    ) -> None:
        self.clock = clock = clock or Clock()
        self.database = Database(config.database_url)
        self.store = store = open_store(config, self.database)
        self.slot_registry = SlotRegistry(self.database, clock)
        self.plan_scheduler = PlanScheduler(store, self.database, self.slot_registry, clock)
        partitions = range(store.partition_count)
        buffer = OutageBuffer(config.outage_buffer, on_drop)
        self.decision_writers = [
            DecisionWriter(store, partition, buffer, clock) for partition in partitions
        ]
        self._feedback_writers = [FeedbackWriter(store, partition) for partition in partitions]
        self._signer = DecisionIdSigner(config.secret)
        self._selector = Selector(
            self.slot_registry, self.plan_scheduler, self.decision_writers, config.secret, clock
        )
        self.select, self.select_batch = self._selector.select, self._selector.select_batch
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def buffered_decision_count(self) -> int:
        return sum(len(writer) for writer in self.decision_writers)

    async def start(self) -> None:
        await self._poll_database()
        # Open connections in advance, so that the first requests do not wait for them.
        probes = [self.store.get_archive_lag_s() for _ in range(_WARM_CONNECTION_COUNT)]
        await asyncio.gather(*probes, return_exceptions=True)
        jobs = {
            "polling slots": self._poll_database,
            "preloading slots": self.slot_registry.preload_slots,
            "refreshing plans": self.plan_scheduler.refresh_next_plan,
        }
        self._tasks = [
            spawn_task(run_periodically(name, step, POLL_INTERVAL_S)) for name, step in jobs.items()
        ]

    async def stop(self) -> None:
        drain_tasks = [spawn_task(writer.drain()) for writer in self.decision_writers]
        await asyncio.wait(drain_tasks, timeout=_DRAIN_TIMEOUT_S)
        for task in self._tasks:
            task.cancel()
        await self.store.close()
        self.database.close()

    async def record_feedback(self, messages: Sequence[FeedbackRequest]) -> list[FeedbackResult]:
        """Return one result per message, in order. A rejected message does not affect others."""
        now_ms = self.clock.get_time_ms()
        results: dict[int, FeedbackResult] = {}
        events_by_partition: dict[int, dict[int, FeedbackEvent]] = {}  # then by message index
        loaded_numbers: dict[int, dict[str, int]] = {}  # by slot id
        for index, message in enumerate(messages):
            try:
                decision_id, slot_id, expires_at = self._signer.verify_id(message.decision_id)
                if now_ms > expires_at:
                    raise WindowClosedError("the feedback window has closed")
                try:
                    slot = self.slot_registry.slots_by_id[slot_id]
                    event = parse_feedback(slot.ad_numbers, decision_id, message, now_ms)
                except KeyError, AdNotOnPageError:
                    # The slot is deleted or not loaded, or the ad is retired or newer than it.
                    if slot_id not in loaded_numbers:
                        names = _collect_ad_names(messages)
                        numbers = await self.slot_registry.load_ad_numbers(slot_id, names)
                        loaded_numbers[slot_id] = numbers
                    event = parse_feedback(loaded_numbers[slot_id], decision_id, message, now_ms)
                partition = slot_id % len(self._feedback_writers)
                events_by_partition.setdefault(partition, {})[index] = event
            except ServiceError as error:
                results[index] = error
        submissions = [
            (events, self._feedback_writers[partition].submit(events.values()))
            for partition, events in events_by_partition.items()
        ]
        for events, future in submissions:
            results.update(zip(events, await future, strict=True))
        return [results[index] for index in range(len(messages))]

    async def get_decision(self, signed_id: str) -> tuple[Slot, Decision]:
        """Read the decision from the store, since SQL may lag, or else from SQL."""
        decision_id, slot_id, expires_at = self._signer.verify_id(signed_id)
        is_window_open = self.clock.get_time_ms() <= expires_at
        partition = slot_id % self.store.partition_count
        try:
            decisions = await self.store.read_decisions(partition, [decision_id])
        except StoreUnavailableError:
            if is_window_open:
                raise
            decisions = {}
        history = DecisionRepository(self.database)
        decision = decisions.get(decision_id) or await history.load_by_id(decision_id)
        if decision is None:
            if is_window_open:
                raise DecisionNotStoredError(NOT_STORED_MESSAGE)
            raise DecisionNotRetainedError("the decision was pruned, or was never stored")
        slot = self.slot_registry.slots_by_id.get(slot_id)
        if slot is None or slot.revision < decision.revision:
            slot = await self.slot_registry.load_slot_including_deleted(slot_id)
        return slot, decision

    async def _poll_database(self) -> None:
        """Load changed slots, and lease new decision ids when half of the lease is used."""
        await self.slot_registry.refresh()
        self.plan_scheduler.remove_deleted_slots()
        if length_hint(self._selector.decision_ids) < LEASE_SIZE // 2:
            leases = IdLeaseRepository(self.database)
            self._selector.decision_ids = iter(await leases.acquire_id_range(self.clock.get_time()))


def _collect_ad_names(messages: Sequence[FeedbackRequest]) -> set[str]:
    return {
        name for message in messages for name in (message.clicked or []) + (message.shown or [])
    }
