"""The protocol of a decision store. Any call may raise StoreUnavailableError."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from policy_core.numeric.arrays import Ints
from service.domain.decision import Decision

type DecisionChange = tuple[Decision | None, Decision]
"""The decision as it was read (None for an insert), and its new value."""


class CounterCursor(NamedTuple):
    """A position in a slot's counter updates. It is valid only within its epoch."""

    epoch: str = ""
    sequence: int = 0


class CounterPage(NamedTuple):
    cursor: CounterCursor
    keys: Ints  # [counters]
    values: Ints  # [counters]
    is_complete: bool
    """This is the last page: the reader now has a consistent snapshot."""
    checksum: int | None = None
    """The sum of all the slot's counters, from a store that can lose committed writes."""


class Store(Protocol):
    timeout_s: float
    """How long one call may take before `/select` returns degraded responses."""

    @property
    def partition_count(self) -> int:
        """A slot is in partition `slot_id % partition_count`. A batch never spans partitions.

        It can decrease once, to 1. Partition indices computed before that remain valid.
        """

    async def read_decisions(
        self, partition: int, decision_ids: Collection[int]
    ) -> dict[int, Decision]:
        """Return the stored decisions by id, omitting those that are absent."""

    async def commit_changes(self, partition: int, changes: Sequence[DecisionChange]) -> set[int]:
        """Apply each change and its counter deltas atomically; return the ids that conflicted.

        An insert conflicts if the id exists, and an update if the stored version has changed.
        """

    async def read_counters(self, slot_id: int, cursor: CounterCursor) -> CounterPage:
        """Return a page of the slot's counters that changed after `cursor`."""

    async def read_summary_counters(self, slot_ids: Collection[int]) -> dict[int, dict[int, int]]:
        """Return each slot's totals and delay buckets by counter key. Zeros may be omitted."""

    async def get_archive_lag_s(self) -> float:
        """Return the age of the oldest unarchived commit."""

    async def probe_write(self) -> None:
        """Raise unless every partition accepts a write."""

    async def close(self) -> None: ...
