"""Compare-and-set retries of feedback."""

from policy_core.domain.catalog import MAX_SIZE
from service.serving.feedback_writer import MAX_COMMIT_ATTEMPTS
from tests.harness.fixtures import parametrize_stores


@parametrize_stores("sqlite", "redis+sqlite")
async def test_feedback_succeeds_after_the_maximum_number_of_conflicts(engine_factory, monkeypatch):
    engine, other_engine = await engine_factory(), await engine_factory()
    ads = [str(index) for index in range(MAX_SIZE)]
    await engine.put_slot(ads=ads, min_size=MAX_SIZE, max_size=MAX_SIZE, policy="uniform")
    selection = await engine.select_page()
    competing_feedback = [
        {"clicked": []},
        *({"clicked": [ad]} for ad in ads[1:]),
        {"shown": selection["ads"]},
    ]
    commit_changes = engine.store.commit_changes

    async def commit_after_competing_write(partition, changes):
        if competing_feedback:
            fields = competing_feedback.pop(0)
            assert await other_engine.send_feedback(selection, **fields) == "recorded"
        return await commit_changes(partition, changes)

    monkeypatch.setattr(engine.store, "commit_changes", commit_after_competing_write)
    assert await engine.send_feedback(selection, clicked=ads[:1]) == "recorded"
    assert (await engine.get_totals())["clicks"] == MAX_SIZE


@parametrize_stores("sqlite")
async def test_permanent_conflict_returns_a_retryable_error(engine, monkeypatch):
    await engine.put_slot(min_size=3)
    selection = await engine.select_page()
    attempts = []

    async def reject_all_changes(partition, changes):
        attempts.append(changes)
        return {decision.id for _, decision in changes}

    with monkeypatch.context() as patch:
        patch.setattr(engine.store, "commit_changes", reject_all_changes)
        assert await engine.send_feedback(selection, clicked=["a"]) == "store_unavailable"
    assert len(attempts) == MAX_COMMIT_ATTEMPTS
    assert await engine.send_feedback(selection, clicked=["a"]) == "recorded"
