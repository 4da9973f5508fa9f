"""Builders shared by the storage tests."""

import asyncio
import shutil

from service.domain.decision import Decision


def build_decision(slot, served_at, *, decision_id=7, ads=(1,), window_ms=9000):
    times = served_at, served_at + window_ms
    marginals = (0.1,) * len(ads)
    return Decision(
        decision_id, slot.id, *times, slot.revision, "uniform", None, ads, 0, 0.1, marginals
    )


async def reconnect_store(engine):
    """Replace the pooled connections that a Redis restart has closed."""
    probes = [engine.store.get_archive_lag_s() for _ in range(8)]
    await asyncio.gather(*probes, return_exceptions=True)


async def generate_traffic(engine, decision_count=10):
    """Serve `decision_count` pages, click the first ad of each, and return the selections."""
    await reconnect_store(engine)
    selections = await asyncio.gather(*(engine.select_page() for _ in range(decision_count)))
    for selection in selections:
        assert await engine.send_feedback(selection, clicked=selection["ads"][:1]) == "recorded"
    return selections


def create_checkpoint(redis):
    """Return a function that rolls `redis` back to its current state."""
    redis.client.ping()
    backup_directory = shutil.copytree(redis.directory, redis.directory.with_name("backup"))

    def restore_checkpoint():
        redis.kill()
        shutil.rmtree(redis.directory)
        shutil.copytree(backup_directory, redis.directory)
        redis.start()

    return restore_checkpoint
