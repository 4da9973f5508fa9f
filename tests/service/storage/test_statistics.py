"""The sums that are written with the decisions."""

from itertools import batched, compress, pairwise
from random import Random

import numpy as np
import pytest

from policy_core.domain.cells import CONTROL_GROUP
from policy_core.domain.counts import EMPTY_COUNTS
from service.processes.archiver import drain_archive
from service.storage.observation_cache import ObservationCache
from service.storage.sql import observation_chunks
from service.storage.sql.cleanup import PURGED_TABLES, purge_deleted_slots
from service.storage.sql.day_range import DayRange
from service.storage.sql.decisions import DecisionRepository
from service.storage.sql.imports import ImportRepository
from service.storage.sql.statistics import StatisticsRepository
from tests.harness.fixtures import parametrize_stores
from tests.service.storage import histories
from tests.service.storage.builders import build_decision
from tests.service.storage.histories import (
    add_feedback,
    build_valued_decision,
    compute_totals,
    generate_history,
    get_day,
    get_shown_ads,
    index_rows,
    store_decisions,
    sum_by_key,
)

pytestmark = parametrize_stores("sqlite", "redis+postgresql")


async def assert_sums_are_exact(engine, slot, decisions):
    statistics = StatisticsRepository(engine.database)
    totals = await statistics.load_totals(slot.id, by_day=True)
    assert index_rows(totals, 2) == histories.compute_size_totals(decisions)
    cells = await statistics.load_cells(slot.id)
    assert index_rows(cells, 4) == histories.compute_cell_totals(decisions)
    holdout_sums = await statistics.load_holdout_sums(slot.id)
    assert index_rows(holdout_sums, 3) == histories.compute_holdout_sums(decisions)
    assert index_rows(await statistics.load_context_totals(slot.id), 4) == sum_by_key(
        ((*pair, False, len(get_shown_ads(decision))), compute_totals(decision))
        for decision in decisions
        for pair in decision.request.context
    )
    experiment_sums = await statistics.load_experiment_sums(slot.id, by_day=True)
    assert sum_by_key((row[:3], row[4:]) for row in experiment_sums) == sum_by_key(
        (
            (get_day(decision), decision.treatment_share, decision.experiment_group == "treatment"),
            (1, *compute_totals(decision), decision.differs_from_baseline),
        )
        for decision in decisions
        if decision.experiment_group
    )

    counts = (await engine.get_counter_snapshot(slot.name)).counts
    assert counts.round_count == sum(row.decisions for row in totals)
    control_clicks = counts.clicks[counts.cells.group_index == CONTROL_GROUP].sum()
    assert control_clicks == sum(row.clicks for row in experiment_sums if not row.is_treatment) > 0
    cache = ObservationCache(engine.database, slot.id, engine.clock)
    observations, _ = await cache.load_latest(None)
    counted = zip(counts.cells.keys, counts.impressions, counts.clicks, strict=True)
    observed = zip(observations.cell_keys, *observations.amounts[:2], strict=True)
    assert index_rows(observed, 1) == index_rows(compress(counted, counts.cells.restricted), 1)


@pytest.fixture
async def stored_histories(engine, config, clock):
    """The histories of two slots, committed one step at a time, in batches."""
    slots, rng = (
        [await engine.put_slot(name, half_life_s=None) for name in ("home", "news")],
        Random(1),
    )
    history_list = [
        generate_history(rng, rng.choice(slots), clock.get_time_ms(), decision_id)
        for decision_id in range(1, 500)
    ]
    changes_by_history = [list(pairwise([None, *history])) for history in history_list]
    for step in range(4):
        changes = [changes[step] for changes in changes_by_history if step < len(changes)]
        for batch in batched(changes, 100, strict=False):
            assert not await engine.store.commit_changes(0, batch)
        if step != 2:  # with Redis, two steps are archived together
            await drain_archive(config)
    return {
        slot: [history for history in history_list if history[0].slot_id == slot.id]
        for slot in slots
    }


async def test_sums_are_exact_after_late_repeated_and_retracted_feedback(engine, stored_histories):
    for slot, history_list in stored_histories.items():
        copies = [decision for history in history_list for decision in history]
        Random(2).shuffle(copies)
        store_decisions(engine.database, copies[::2])
        await assert_sums_are_exact(engine, slot, [history[-1] for history in history_list])


async def test_queries_filter_by_day_and_context(engine, stored_histories):
    slot, history_list = next(iter(stored_histories.items()))
    decisions, statistics = (
        [item[-1] for item in history_list],
        StatisticsRepository(engine.database),
    )
    _, first, last, _ = sorted(set(map(get_day, decisions)))
    for pair in (None, ("device", None), ("country", "l'été")):
        rows = await statistics.load_totals(slot.id, DayRange(first, last), context=pair)
        assert index_rows(rows, 2) == sum_by_key(
            ((None, len(get_shown_ads(decision))), compute_totals(decision))
            for decision in decisions
            if first <= get_day(decision) <= last and pair in (None, *decision.request.context)
        )
    assert await statistics.load_totals(slot.id, context=("device", "unseen")) == []
    expected_revenue = sum(compute_totals(decision)[3] for decision in decisions)
    assert await statistics.load_revenues([slot.id]) == {slot.id: expected_revenue}


async def test_pruning_keeps_the_sums_and_deletion_frees_them(
    engine, stored_histories, stores, monkeypatch
):
    (home, history_list), (news, _) = stored_histories.items()
    monkeypatch.setattr(observation_chunks, "MIN_COMPACTED_ROW_COUNT", 1)
    observation_chunks.compact_observations(engine.database, np.random.default_rng(0))
    ImportRepository(engine.database).add_import(news.id, "f", "log.csv", EMPTY_COUNTS, None, 0)
    DecisionRepository(engine.database).prune_expired(2**62)
    assert stores.execute_sql("SELECT count(*) FROM decisions") == [(0,)]
    await engine.slot_registry.delete_slot("news")
    queries = [f"SELECT 1 FROM {table.name} WHERE slot_id = {news.id}" for table in PURGED_TABLES]
    assert all(map(stores.execute_sql, queries))
    purge_deleted_slots(engine.database)
    assert not any(map(stores.execute_sql, queries))
    await assert_sums_are_exact(engine, home, [history[-1] for history in history_list])


async def test_unit_keeps_its_bucket_in_every_share_and_group(engine, config, clock):
    slot = await engine.put_slot()
    assignments = [("control", 0.1, 77), ("treatment", 0.5, 77)] * 5 + [("control", 0.0, None)] * 50
    for decision_id, (group, share, unit_hash) in enumerate(assignments, start=1):
        fields = {"experiment_group": group, "treatment_share": share, "unit_hash": unit_hash}
        decision = build_valued_decision(slot, clock.get_time_ms(), decision_id, **fields)
        await engine.store.commit_changes(0, [(None, decision)])
    await drain_archive(config)
    rows = await StatisticsRepository(engine.database).load_experiment_sums(slot.id)
    *anonymous_rows, control, treatment = rows
    assert (control.served, treatment.served, control.bucket) == (5, 5, treatment.bucket)
    assert len(anonymous_rows) > 30


async def test_changing_a_value_never_changes_past_revenue(engine, config):
    def define_slot(value):
        return engine.put_slot(ads=[{"id": "a", "value": value}], max_size=1)

    slot = await define_slot(1)
    selections = [await engine.select_page() for _ in range(2)]
    await engine.send_feedback(selections[0], clicked=["a"])
    await define_slot(10)
    await engine.send_feedback(selections[1], clicked=["a"])
    await engine.send_feedback(await engine.select_page(), clicked=["a"])
    await define_slot(100)
    await drain_archive(config)
    assert await StatisticsRepository(engine.database).load_revenues() == {slot.id: 12}


async def test_released_record_gets_the_values_of_its_revision(engine, config, clock):
    slot = await engine.put_slot(
        ads=["a", {"id": "b", "value": 2.5}], max_size=2, cost_per_ad=0.25, holdout=0.2
    )
    await engine.put_slot(ads=["a", {"id": "b", "value": 9}], max_size=2, holdout=0.1)
    released = build_decision(slot, clock.get_time_ms(), ads=(1, 0))
    assert released.values is None
    await engine.store.commit_changes(0, [(None, released)])
    await engine.store.commit_changes(0, [(released, add_feedback(released, (1,)))])
    await drain_archive(config)
    assert (await DecisionRepository(engine.database).load_by_id(released.id)).values == (2.5, 1)
    [sums] = await StatisticsRepository(engine.database).load_holdout_sums(slot.id)
    assert (sums.holdout_share, sums.revenue, sums.cost) == (0.2, 2.5, 0.5)
