"""One slot's policy state. Each worker updates its own copy, and checkpoints it in SQL.

SQL may be slow or unavailable, so every wait has a timeout, after which the local copy is used.
"""

import asyncio
from contextlib import suppress
from typing import Any

from policy_core.domain.ad_numbering import AdNumbering
from policy_core.planning.state import decode_state, encode_state
from policy_core.policies import POLICIES
from policy_core.policies.state_reindexing import reindex_state
from service.domain.errors import StoreUnavailableError
from service.runtime.clock import Clock
from service.runtime.tasks import spawn_task
from service.storage.sql.database import Database
from service.storage.sql.documents import Document, DocumentRepository
from service.storage.sql.snapshots import PhaseChange

type StateSummary = dict[str, str | None]
"""The keys are "policy" and "phase"."""
type StatesByPolicy = dict[str, Any]
"""Every policy's state is kept, so that switching policies and back loses nothing."""

_NUMBERS_SUFFIX = ".ad_numbers"
"""Added to a policy's name, the key of the ad numbers that its state's indices stand for."""
_MIN_SAVE_INTERVAL_S, _MAX_SAVE_INTERVAL_S = 1.0, 60.0
_MAX_SAVE_TIME_FRACTION = 0.002
"""The fraction of this worker's time that saving one slot's state may take."""


class PolicyStateCache:
    def __init__(self, database: Database, slot_id: int, clock: Clock) -> None:
        self._database = database
        self._documents = DocumentRepository(database)
        self._slot_id = slot_id
        self._clock = clock
        self._states: StatesByPolicy = {}  # other threads read it: replaced, never mutated
        self._stored_version = 0
        self._stored_summary: StateSummary = {}
        self._load_task: asyncio.Task[tuple[Document, StatesByPolicy] | None] | None = None
        self._save_task: asyncio.Task[bool] | None = None
        self._next_save_at = 0.0

    def get_state(self, policy_name: str, numbering: AdNumbering) -> object:
        """Return the policy's state, with the ad indices of `numbering`."""
        states = self._states
        change = numbering.find_change(states.get(policy_name + _NUMBERS_SUFFIX))
        state = states.get(policy_name)
        return reindex_state(state, change) if change else state

    def set_state(self, policy_name: str, state: object, numbering: AdNumbering) -> None:
        updates = {policy_name: state, policy_name + _NUMBERS_SUFFIX: numbering.stored_numbers}
        states = self._states | updates
        self._states = {key: value for key, value in states.items() if value is not None}

    async def load_latest(self, timeout_s: float) -> None:
        """Adopt another worker's checkpoint. A load that times out is adopted by the next call."""
        if self._database.is_healthy and not self._save_task:
            self._load_task = self._load_task or spawn_task(self._load_checkpoint())
            await asyncio.wait([self._load_task], timeout=timeout_s)
        if self._load_task and self._load_task.done():
            load_task, self._load_task = self._load_task, None
            if checkpoint := load_task.result():
                (self._stored_version, self._stored_summary, _), self._states = checkpoint

    async def save_if_due(self, summary: StateSummary, round_count: int, timeout_s: float) -> bool:
        """Save at once if `summary` changed, and otherwise in the background at intervals.

        Return False if the caller must call `load_latest` and plan again.
        """
        has_summary_changed = summary != self._stored_summary
        if self._load_task:
            return not has_summary_changed
        if self._save_task or not self._database.is_healthy:
            return True
        if has_summary_changed or self._clock.get_monotonic_time() > self._next_save_at:
            save_task = spawn_task(self._save_checkpoint(summary, round_count, self._states))
            self._save_task = save_task
            save_task.add_done_callback(lambda _: setattr(self, "_save_task", None))
            if has_summary_changed:
                await asyncio.wait([save_task], timeout=timeout_s)
                return not save_task.done() or save_task.result()
        return True

    async def _load_checkpoint(self) -> tuple[Document, StatesByPolicy] | None:
        with suppress(StoreUnavailableError):
            version = self._stored_version
            if document := await self._documents.load_document(self._slot_id, "policy", version):
                return document, await asyncio.to_thread(_decode_states, document.body)
        return None

    async def _save_checkpoint(
        self, summary: StateSummary, round_count: int, states: StatesByPolicy
    ) -> bool:
        """Return False if another worker saved this version first."""
        clock = self._clock
        started_at = clock.get_monotonic_time()
        body = await asyncio.to_thread(encode_state, states)
        document = Document(self._stored_version + 1, summary, body)
        phase_change = None
        if summary != self._stored_summary:
            policy_name, phase = str(summary["policy"]), summary["phase"]
            phase_change = PhaseChange(clock.get_time_ms(), round_count, policy_name, phase)
        with suppress(StoreUnavailableError):
            if not await self._documents.save_policy_state(self._slot_id, document, phase_change):
                return False
            self._stored_version, self._stored_summary = document.version, summary
            now = clock.get_monotonic_time()
            interval_s = max((now - started_at) / _MAX_SAVE_TIME_FRACTION, _MIN_SAVE_INTERVAL_S)
            self._next_save_at = now + min(interval_s, _MAX_SAVE_INTERVAL_S)
        return True


def _decode_states(body: bytes) -> StatesByPolicy:
    """Migrate each state. That of a policy from a later release is kept as plain data."""
    return {
        name: POLICIES[name].load_state(data) if name in POLICIES else data
        for name, data in decode_state(body).items()
    }
