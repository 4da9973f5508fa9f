"""Versioned documents (policy state and reports) that any process replaces by compare-and-set."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select, update
from sqlalchemy.dialects import postgresql, sqlite

from service.storage.sql.bulk import encode_json
from service.storage.sql.database import Database
from service.storage.sql.schema import documents, slots
from service.storage.sql.snapshots import (
    MetricSnapshot,
    PhaseChange,
    insert_phase_change,
    insert_snapshot,
)

type DocumentKind = Literal["policy", "report", "details"]

_MATCHES_KEY = (documents.c.slot_id == bindparam("key_slot_id")) & (
    documents.c.kind == bindparam("key_kind")
)
_SELECT_IF_CHANGED = select(documents).where(
    _MATCHES_KEY, documents.c.version != bindparam("known_version")
)
_UPDATE_IF_UNCHANGED = update(documents).where(
    _MATCHES_KEY, documents.c.version == bindparam("known_version")
)


class Document(NamedTuple):
    version: int
    summary: dict[str, Any]
    """The few values that metrics need, readable without loading the body."""
    body: bytes


class DocumentRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load_document(
        self, slot_id: int, kind: DocumentKind, known_version: int = 0
    ) -> Document | None:
        """Return the document, or None if it is absent or its version is `known_version`."""
        parameters = {"key_slot_id": slot_id, "key_kind": kind, "known_version": known_version}
        row = await self._database.run_query(
            lambda connection: connection.execute(_SELECT_IF_CHANGED, parameters).first()
        )
        if row is None:
            return None
        return Document(row.version, msgspec.json.decode(row.summary), row.body)

    async def load_summaries(
        self, kind: DocumentKind, slot_ids: Collection[int] | None = None
    ) -> dict[int, dict[str, Any]]:
        """Return summaries by slot id, for `slot_ids` or by default for all non-deleted slots."""
        if slot_ids is not None and not slot_ids:
            return {}
        non_deleted_ids = select(slots.c.id).where(slots.c.deleted_at.is_(None))
        query = select(documents.c.slot_id, documents.c.summary).where(
            documents.c.kind == kind,
            documents.c.slot_id.in_(non_deleted_ids if slot_ids is None else list(slot_ids)),
        )

        def fetch_summaries(connection: Connection) -> dict[int, dict[str, Any]]:
            rows = connection.execute(query)
            return {slot_id: msgspec.json.decode(summary) for slot_id, summary in rows}

        return await self._database.run_query(fetch_summaries)

    async def save_policy_state(
        self, slot_id: int, document: Document, phase_change: PhaseChange | None
    ) -> bool:
        """Save `document` and `phase_change` atomically. Return False on a version conflict."""

        def write_rows(connection: Connection) -> bool:
            is_saved = _compare_and_set(connection, slot_id, "policy", document)
            if is_saved and phase_change:
                insert_phase_change(connection, slot_id, document.version, phase_change)
            return is_saved

        return await self._database.run_transaction(write_rows)

    async def save_report(
        self, slot_id: int, report: Document, details: Document, snapshot: MetricSnapshot | None
    ) -> bool:
        """Save both documents and `snapshot` atomically. Return False on a version conflict."""

        def write_rows(connection: Connection) -> bool:
            is_saved = _compare_and_set(connection, slot_id, "report", report)
            is_saved = is_saved and _compare_and_set(connection, slot_id, "details", details)
            if is_saved and snapshot:
                insert_snapshot(connection, slot_id, snapshot)
            return is_saved

        return await self._database.run_transaction(write_rows)


def _compare_and_set(
    connection: Connection, slot_id: int, kind: DocumentKind, document: Document
) -> bool:
    """Write `document` if the stored version is `document.version - 1`; return whether it was."""
    values = document._asdict() | {"summary": encode_json(document.summary)}
    if document.version > 1:
        key = {"key_slot_id": slot_id, "key_kind": kind, "known_version": document.version - 1}
        return connection.execute(_UPDATE_IF_UNCHANGED, key | values).rowcount == 1
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert = dialect.insert(documents).on_conflict_do_nothing().returning(documents.c.version)
    return connection.scalar(insert, {"slot_id": slot_id, "kind": kind} | values) is not None
