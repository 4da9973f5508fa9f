"""Blocking queries that read one slot's revisions and decisions for an export."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from service.domain.errors import UserError
from service.storage.sql import schema
from service.storage.sql.database import Database
from service.storage.sql.schema import decisions

FETCH_BATCH_SIZE = 5_000
_MAX_LISTED_SLOTS = 10
_DECISION_COLUMNS = (
    *("id", "expires_at", "served_at", "revision", "cls", "min_size", "max_size"),
    *("ads", "candidates", "exclude", "shown", "clicked"),
    *("policy", "phase", "propensity", "marginals", "holdout", "delays"),
    *("context", "bids", "predicted_ctrs", "pinned", "ad_values"),
    *("experiment_group", "treatment_share", "request_id"),
)


class SlotRevisions(NamedTuple):
    settings: list[tuple[int, str]]
    """(revision, settings JSON), sorted by revision."""
    ad_changes: list[tuple[int, int, float, str, str | None]]
    """(revision, ad number, value, status, group), sorted by revision and ad number."""
    ad_names: dict[int, str]
    """By ascending ad number. Numbers may have gaps, and a name may have several."""
    page_classes: dict[str, int]
    """By class name, in class order."""


class DecisionFilter(NamedTuple):
    """All times are Unix milliseconds."""

    cutoff_ms: int
    """A decision is closed if its `expires_at` is at most this."""
    start_ms: int | None = None
    stop_ms: int | None = None
    """The range of `served_at` includes `start_ms` and excludes `stop_ms`."""


class SlotExportReader:
    """Reads the decisions of one slot in a time range."""

    def __init__(self, connection: Connection, slot_id: int, selection: DecisionFilter) -> None:
        self.slot_id = slot_id
        self._connection = connection
        self._is_selected = decisions.c.slot_id == slot_id
        if (start_ms := selection.start_ms) is not None:
            # The condition on expires_at is redundant, but that column is indexed.
            self._is_selected &= decisions.c.served_at >= start_ms
            self._is_selected &= decisions.c.expires_at >= start_ms
        if selection.stop_ms is not None:
            self._is_selected &= decisions.c.served_at < selection.stop_ms
        self._is_closed = decisions.c.expires_at <= selection.cutoff_ms

    def count_closed_decisions(self) -> int:
        return self._count_decisions(self._is_closed)

    def count_open_decisions(self) -> int:
        return self._count_decisions(~self._is_closed)

    def load_signing_secret(self) -> bytes:
        secret: bytes = self._connection.execute(select(schema.installation.c.secret)).scalar_one()
        return secret

    def load_revisions(self) -> SlotRevisions:
        # Read revisions before names: a concurrent update can add names but never removes one.
        settings = self._load_rows(schema.slot_revisions, ["revision", "settings"], ["revision"])
        ad_changes = self._load_rows(
            schema.ad_revisions,
            ["revision", "ad", "value", "status", "ad_group"],
            ["revision", "ad"],
        )
        ad_names = dict(self._load_rows(schema.ads, ["ad", "name"], ["ad"]))
        page_classes = dict(self._load_rows(schema.classes, ["name", "cls"], ["cls"]))
        return SlotRevisions(settings, ad_changes, ad_names, page_classes)

    @contextmanager
    def stream_closed_decisions(self) -> Iterator[Iterator[Sequence[Sequence[Any]]]]:
        """Yield an iterator over batches of `_DECISION_COLUMNS` rows, by `expires_at` and `id`.

        List columns are undecoded JSON text.
        """
        query = (
            select(*decisions.c[_DECISION_COLUMNS])
            .where(self._is_selected, self._is_closed)
            .order_by(decisions.c.expires_at, decisions.c.id)
            .execution_options(yield_per=FETCH_BATCH_SIZE)
        )
        with self._connection.execute(query) as result:
            yield result.partitions()

    def _count_decisions(self, condition: ColumnElement[bool]) -> int:
        query = select(func.count()).where(self._is_selected, condition)
        return self._connection.execute(query).scalar_one()

    def _load_rows(self, table: Table, columns: list[str], order_by: list[str]) -> list[Any]:
        query = select(*table.c[*columns]).where(table.c.slot_id == self.slot_id)
        return list(self._connection.execute(query.order_by(*table.c[*order_by])))


@contextmanager
def open_slot_export(
    database: Database, slot_name: str, selection: DecisionFilter
) -> Iterator[SlotExportReader]:
    """Yield a reader for the latest slot named `slot_name`, even if that slot is deleted."""
    slots = schema.slots
    with database.open_connection() as connection:
        slot_id = connection.scalar(select(func.max(slots.c.id)).where(slots.c.name == slot_name))
        if slot_id is None:
            query = select(slots.c.name).distinct().order_by(slots.c.name).limit(_MAX_LISTED_SLOTS)
            slot_names = list(connection.scalars(query))
            raise UserError(f"there is no slot {slot_name!r}. The database has {slot_names}")
        yield SlotExportReader(connection, slot_id, selection)
