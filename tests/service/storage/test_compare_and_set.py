"""Commits compare the record version, whatever the encoding of the stored record."""

import msgspec
import pytest
from msgspec.structs import replace

from policy_core.domain.request import Request
from service.domain.decision import Decision, FeedbackEvent, apply_feedback
from service.domain.errors import StoreUnavailableError
from service.domain.outcomes import transpose_decisions
from service.processes.archiver import drain_archive
from service.processes.bootstrap import prepare_stores
from service.storage.redis import records
from service.storage.sql.decision_rows import decode_row, encode_columns
from service.storage.sql.decisions import DecisionRepository
from service.storage.sql.schema import decisions
from tests.harness.fixtures import parametrize_stores
from tests.service.storage.builders import build_decision

ON_REDIS = parametrize_stores("redis+sqlite")
RELEASED_FIELD_COUNT = 19


def add_feedback(decision, clicked=(), shown=None):
    event = FeedbackEvent(decision.id, clicked, shown, decision.served_at, [])
    return apply_feedback(decision, event)


async def commit_change(engine, old, new):
    """Return whether the change was applied."""
    partition = new.slot_id % engine.store.partition_count
    conflicting_ids = await engine.store.commit_changes(partition, [(old, new)])
    assert conflicting_ids <= {new.id}
    return not conflicting_ids


@pytest.fixture
async def decision(engine, clock):
    """A stored decision without feedback."""
    decision = build_decision(await engine.put_slot(), clock.get_time_ms(), ads=(0, 1, 2))
    assert await commit_change(engine, None, decision)
    return decision


async def test_retried_insert_is_applied_once(engine, decision):
    assert not await commit_change(engine, None, decision)
    partition = decision.slot_id % engine.store.partition_count
    resolve_values = DecisionRepository(engine.database).resolve_values
    stored = await engine.store.read_decisions(partition, [7, 8])
    assert list(stored) == [7]
    assert await resolve_values(stored[7]) == await resolve_values(decision)
    assert (await engine.get_totals())["decisions"] == 1


async def test_update_of_stale_or_missing_decision_conflicts(engine, decision):
    assert await commit_change(engine, decision, add_feedback(decision, (0,)))
    assert not await commit_change(engine, decision, add_feedback(decision, (1,)))
    missing = replace(decision, id=8)
    assert not await commit_change(engine, missing, add_feedback(missing, (1,)))
    assert (await engine.get_totals())["clicks"] == 1


@ON_REDIS
async def test_version_survives_rebuild(engine, config, decision):
    clicked = add_feedback(decision, (0,))
    assert await commit_change(engine, decision, clicked)
    await prepare_stores(config, rebuild=True)
    assert not await commit_change(engine, decision, add_feedback(decision, (1,)))
    assert await commit_change(engine, clicked, add_feedback(clicked, (1,)))


@ON_REDIS
async def test_insert_of_expired_decision_is_rejected(engine):
    expired = build_decision(await engine.put_slot(), served_at=1, window_ms=1)
    with pytest.raises(StoreUnavailableError, match="expired"):
        await commit_change(engine, None, expired)
    assert (await engine.get_totals())["decisions"] == 0


@ON_REDIS
async def test_open_decision_accepts_feedback_after_a_field_is_added(
    engine, config, redis, monkeypatch
):
    class ExtendedRecord(records.RedisDecisionRecord, omit_defaults=False):
        added_field: tuple[float, ...] = (1.5,)

    await engine.put_slot(min_size=3)
    selection = await engine.select_page()
    await engine.send_feedback(selection, clicked=["a"])
    monkeypatch.setattr(records, "RedisDecisionRecord", ExtendedRecord)
    decoder = msgspec.msgpack.Decoder(list[ExtendedRecord])
    monkeypatch.setattr(records, "_decode_records", decoder.decode)
    _, decision = await engine.get_decision(selection["decision_id"])
    assert records.encode_decision(decision) != redis.client.get(f"sortucb:{{0}}:d:{decision.id}")

    assert await engine.send_feedback(selection, clicked=["b"]) == "recorded"
    monkeypatch.undo()  # the current decoder ignores the added field
    assert await engine.send_feedback(selection, clicked=["c"]) == "recorded"
    await drain_archive(config)
    assert (await engine.get_totals())["clicks"] == 3


@ON_REDIS
@pytest.mark.parametrize(
    ("clicked", "shown"), [((), None), ((0,), None), ((), ()), ((0, 1), (1, 2))]
)
async def test_record_without_version_field_is_compared_by_its_feedback(
    engine, redis, decision, clicked, shown
):
    updated = add_feedback(decision, clicked, shown)
    assert await commit_change(engine, decision, updated)
    key = "sortucb:{0}:d:7"
    released_fields = msgspec.msgpack.decode(redis.client.get(key))[:RELEASED_FIELD_COUNT]
    redis.client.set(key, msgspec.msgpack.encode(released_fields), keepttl=True)
    assert await engine.store.read_decisions(0, [7]) == {7: updated}
    assert not await commit_change(engine, decision, add_feedback(decision, (2,)))
    assert await commit_change(engine, updated, add_feedback(updated, (2,)))


def test_released_record_is_decoded():
    encoded_array = bytes.fromhex(
        "91dc00130701020304a7756e69666f726dc092010200cb3fd000000000000092cb3fe0000000000000"
        "cb3fe0000000000000c3000cc09105910291029109"
    )
    served_fields = 7, 1, 2, 3, 4, "uniform", None, (1, 2), 0, 0.25, (0.5, 0.5), True
    expected = Decision(*served_fields, Request(exclude=(5,)), (2,), (2,), (9,))
    assert records.decode_decisions(encoded_array) == [expected]


def test_every_decision_field_round_trips_through_both_encodings():
    request = Request(1, 3, (1, 2), (5,), (("z", "é"), ("a", None)), (None, 2.5), (0.1, None), (1,))
    served_fields = 7, 8, 9, 10, 11, "uniform", "ucb", (1, 2), 4, 0.25, (0.5, 0.75), True
    fields = *served_fields, request, (2, 1), (2,), (12,), (1.0, 2.5), 0.125, 0.01
    fields += "treatment", 0.5, 2**63 - 1, False, "request-1"
    # A field that is added to either type must be added here, and so to both encodings.
    assert len(fields) == len(Decision.__struct_fields__)
    assert all(value != default for value, default in zip(request, Request(), strict=True))
    decision = Decision(*fields)
    assert records.decode_decisions(b"\x91" + records.encode_decision(decision)) == [decision]
    plain = Decision(*fields[:11])
    for batch in [decision], [plain], [plain, decision]:
        columns = encode_columns(transpose_decisions(batch))
        table = [columns.get(column.name, [None] * len(batch)) for column in decisions.c]
        assert list(map(decode_row, zip(*table, strict=True))) == batch
