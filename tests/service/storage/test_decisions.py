"""Decision history in SQL: lookup, pruning and id leases."""

import pytest

from service.domain.errors import DecisionNotRetainedError
from service.processes.archiver import drain_archive
from service.storage.sql.decisions import DecisionRepository
from service.storage.sql.id_leases import LEASE_EPOCH_S


async def test_pruning_deletes_expired_decisions_and_preserves_counts(
    engine, config, stores, clock
):
    await engine.put_slot(min_size=3, feedback_window_s=1)
    expired_selection = await engine.select_page()
    await engine.put_slot(min_size=3)
    clock.offset_s = 2
    await engine.send_feedback(await engine.select_page(), clicked=["a"])
    await drain_archive(config)
    expected = await engine.get_cells(), stores.execute_sql("SELECT * FROM daily_counts")
    DecisionRepository(engine.database).prune_expired(clock.get_time_ms())
    assert stores.execute_sql("SELECT clicked FROM decisions") == [("[0]",)]
    assert (await engine.get_cells(), stores.execute_sql("SELECT * FROM daily_counts")) == expected
    if not stores.redis_url:  # Redis retains the decision for MIN_RETENTION_MS
        with pytest.raises(DecisionNotRetainedError, match="pruned"):
            await engine.get_decision(expired_selection["decision_id"])


async def test_decision_round_trips_through_the_store_and_sql(engine, config):
    await engine.put_slot(ads=list("abcde"))
    await engine.select_page()
    selection = await engine.select_page(candidates=["e", "a", "c"], exclude=["c"], min_size=2)
    await engine.send_feedback(selection, shown=["e"], clicked=["e"])
    _, decision = await engine.get_decision(selection["decision_id"])
    assert (decision.request.candidates, decision.shown, decision.clicked) == ((0, 4), (4,), (4,))
    assert decision.propensity == selection["propensity"]
    await drain_archive(config)
    repository = DecisionRepository(engine.database)
    assert await repository.load_by_id(decision.id) == decision


async def test_restored_lease_counter_does_not_reissue_decision_ids(
    engine, selection, engine_factory, stores, clock
):
    [(last_lease,)] = stores.execute_sql("SELECT leases FROM installation")
    stores.execute_sql("UPDATE installation SET leases = leases - 1")
    clock.offset_s = LEASE_EPOCH_S + last_lease + 1.5 - clock.get_time()
    await (await engine_factory()).select_page()
    assert (await engine.get_totals())["decisions"] == 2
