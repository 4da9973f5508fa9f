"""Policy checkpoints in SQL."""

import pytest

from policy_core.planning.state import decode_state, encode_state
from service.serving.state_cache import PolicyStateCache
from service.storage.sql.documents import Document, DocumentRepository
from tests.harness.fixtures import parametrize_stores

pytestmark = parametrize_stores("sqlite")


@pytest.fixture
def documents(engine):
    return DocumentRepository(engine.database)


async def test_state_of_other_policies_is_kept_after_a_policy_change(engine, documents):
    slot = await engine.put_slot(policy="sortucb")
    body = encode_state({"future-policy": {"version": 7}})
    assert await documents.save_policy_state(slot.id, Document(1, {}, body), None)
    for policy in ("sortucb", "thompson"):
        await engine.plan_scheduler.refresh_plan(await engine.put_slot(policy=policy))
    states = decode_state((await documents.load_document(slot.id, "policy")).body)
    assert states.keys() == {"future-policy", "sortucb", "thompson"}
    assert states["future-policy"] == {"version": 7}


async def test_unreadable_state_is_logged_and_not_overwritten(engine, documents, caplog):
    slot = await engine.put_slot()
    document = Document(1, {}, encode_state({"sortucb-plus": {"version": 999}}))
    assert await documents.save_policy_state(slot.id, document, None)
    assert (await engine.select_page())["degraded"]
    assert "999" in caplog.text
    assert await documents.load_document(slot.id, "policy") == document


async def test_save_fails_until_a_concurrent_checkpoint_is_loaded(engine, clock):
    slot = await engine.put_slot()
    first, second = (PolicyStateCache(engine.database, slot.id, clock) for _ in range(2))
    assert await first.save_if_due({"policy": "sortucb", "phase": "sorting"}, 10, timeout_s=30)
    summary = {"policy": "sortucb", "phase": "ucb"}
    assert not await second.save_if_due(summary, 20, timeout_s=30)
    await second.load_latest(timeout_s=30)
    assert await second.save_if_due(summary, 20, timeout_s=30)
