"""Documents are replaced by compare-and-set, atomically with their dependent rows."""

import pytest

from service.storage.sql.database import Database
from service.storage.sql.documents import Document, DocumentRepository
from service.storage.sql.snapshots import MetricSnapshot, PhaseChange, SnapshotRepository
from tests.harness.fixtures import parametrize_stores

pytestmark = parametrize_stores("sqlite", "postgresql")


@pytest.fixture
def database(stores):
    database = Database(stores.sql_url)
    database.migrate_schema()
    yield database
    database.close()


async def test_conflicting_policy_state_saves_neither_document_nor_phase_change(database):
    repository = DocumentRepository(database)
    expected_changes = []
    for version, phase in enumerate(["elimination", "sorting"], start=1):
        document = Document(version, {"phase": phase}, b"state")
        change = PhaseChange(1000 * version, 10 * version, "sortucb", phase)
        assert await repository.save_policy_state(1, document, change)
        conflicting = Document(version, {}, b"other")
        assert not await repository.save_policy_state(1, conflicting, change._replace(phase="ucb"))
        assert await repository.load_document(1, "policy") == document
        expected_changes.append(change._asdict())
    assert await repository.load_document(1, "policy", known_version=2) is None
    assert await SnapshotRepository(database).load_phase_changes(1) == expected_changes
    assert await repository.load_summaries("policy", [1, 2]) == {1: {"phase": "sorting"}}
    assert await repository.load_summaries("policy", []) == {}


async def test_conflicting_report_saves_no_snapshot(database):
    repository = DocumentRepository(database)
    report, details = Document(1, {}, b"report"), Document(1, {}, b"details")
    snapshot = MetricSnapshot(1000, 5, 15, 2, 0.5, None, None, None)
    assert await repository.save_report(1, report, details, snapshot)
    assert not await repository.save_report(1, report, details, snapshot._replace(at=2000))
    assert await repository.load_document(1, "details") == details
    assert await SnapshotRepository(database).load_curve(1, since_ms=0) == [snapshot._asdict()]
