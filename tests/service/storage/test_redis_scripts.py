"""The Lua scripts declare their keys, and a commit with conflicts stores only the other changes."""

from pathlib import Path

from service.domain.counters import Total
from service.processes.archiver import drain_archive
from service.processes.bootstrap import prepare_stores
from service.storage.archive import Archive
from service.storage.factory import open_redis_client
from service.storage.redis import client
from tests.harness.fixtures import parametrize_stores
from tests.service.storage.builders import build_decision, generate_traffic

pytestmark = parametrize_stores("redis+sqlite")


async def test_every_script_declares_every_key_that_it_accesses(engine, config, redis, clock):
    slot = await engine.put_slot()
    with redis.client.monitor() as monitor:
        await generate_traffic(engine)
        await engine.store.probe_write()
        await engine.store.read_summary_counters([slot.id])
        await engine.get_counter_snapshot()
        await engine.store.move_counters(slot.id, [int(Total.CLICKS)], [int(Total.DECISIONS)])
        await prepare_stores(config, rebuild=True)
        await engine.slot_registry.delete_slot("home")
        redis_client = open_redis_client(config)
        await Archive(engine.database, redis_client, clock).purge_deleted_slots()
        await redis_client.close()
        redis.client.echo("end")
        digests, declared_keys = set(), []
        while (entry := monitor.next_command())["command"] != "ECHO end":
            name, *arguments = entry["command"].split(" ")
            if name == "EVALSHA":
                digests.add(arguments[0])
                declared_keys = arguments[2 : 2 + int(arguments[1])]
            elif entry["client_type"] == "lua" and name != "SCAN":
                assert {key for key in arguments if key.startswith("sortucb:")} <= {*declared_keys}
    assert len(digests) == len(list(Path(client.__file__).with_name("lua").iterdir())) - 1


async def test_conflicts_in_a_large_batch_do_not_change_the_counters(engine, config, clock):
    slot = await engine.put_slot()
    changes = [
        (None, build_decision(slot, clock.get_time_ms(), decision_id=decision_id))
        for decision_id in range(1, 1201)
    ]
    assert await engine.store.commit_changes(0, changes[::100]) == set()
    assert await engine.store.commit_changes(0, changes) == set(range(1, 1201, 100))
    assert (await engine.get_totals())["decisions"] == 1200
    await drain_archive(config)
