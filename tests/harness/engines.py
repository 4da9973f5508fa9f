"""In-process engines on real stores, with an adjustable clock."""

import msgspec
import pytest

from service.config import Config
from service.domain.counters import compute_net_totals
from service.processes.archiver import drain_archive
from service.processes.bootstrap import prepare_stores
from service.runtime.clock import Clock
from service.schemas.serving import FeedbackRequest, SelectRequest
from service.schemas.slots import SlotDefinition
from service.serving.counter_cache import CounterCache
from service.serving.engine import Engine
from service.storage.sql.store import SqlStore


class OffsetClock(Clock):
    """The system clock, with `offset_s` added to the wall time."""

    def __init__(self):
        self.offset_s = 0.0

    def get_time(self):
        return super().get_time() + self.offset_s


class EngineDriver(Engine):
    """An engine with convenience methods that take plain values."""

    async def put_slot(self, name="home", **definition):
        definition = {"ads": ["a", "b", "c"], "max_size": 3} | definition
        return await self.slot_registry.define_slot(name, SlotDefinition.model_validate(definition))

    async def select_page(self, name="home", **fields):
        message = msgspec.convert({"slot": name, **fields}, SelectRequest)
        return msgspec.structs.asdict(await self.select(message))

    async def send_feedback(self, selection, **fields):
        """Return "recorded", "duplicate" or the error code."""
        message = FeedbackRequest(decision_id=selection["decision_id"], **fields)
        [result] = await self.record_feedback([message])
        return getattr(result, "code", result)

    async def get_totals(self, name="home"):
        return compute_net_totals((await self.get_counter_snapshot(name)).totals)

    async def get_cells(self, name="home"):
        """Return (impressions, clicks) by (ad, size, 1-based position), for non-empty cells."""
        slot = await self.slot_registry.load_slot(name)
        counts = (await self.get_counter_snapshot(name)).counts
        cells, totals = counts.cells, {}
        for index in counts.impressions.nonzero()[0]:
            key = slot.ad_names[cells.ad[index]], cells.size[index], cells.position[index] + 1
            impressions, clicks = totals.get(key, (0, 0))
            totals[key] = impressions + counts.impressions[index], clicks + counts.clicks[index]
        return totals

    async def get_counter_snapshot(self, name="home"):
        slot = await self.slot_registry.load_slot(name)
        return await CounterCache(self.store, slot.id).refresh()


@pytest.fixture
def clock():
    return OffsetClock()


@pytest.fixture
async def config(stores):
    return await prepare_stores(Config(stores.sql_url, stores.redis_url))


@pytest.fixture
async def engine_factory(config, clock):
    """A coroutine function that starts an engine. At teardown, SQL must equal the store."""
    engines_and_configs = []

    async def start_engine(config=config):
        engine = EngineDriver(config, clock)
        engine.store.timeout_s = 30  # so that a loaded machine does not look like an outage
        await engine.start()
        engines_and_configs.append((engine, config))
        return engine

    yield start_engine
    engine, config = engines_and_configs[-1]
    await drain_archive(config)
    await engine.slot_registry.refresh()
    for slot_id in engine.slot_registry.entries_by_id:
        sql_counters = await read_nonzero_counters(SqlStore(engine.database), slot_id)
        assert await read_nonzero_counters(engine.store, slot_id) == sql_counters
    for engine, _ in engines_and_configs:
        await engine.stop()


@pytest.fixture
async def engine(engine_factory):
    return await engine_factory()


async def read_nonzero_counters(store, slot_id):
    counts, totals = await CounterCache(store, slot_id).refresh()
    columns = counts.cells.keys.tolist(), counts.impressions.tolist(), counts.clicks.tolist()
    return (
        [row for row in zip(*columns, strict=True) if any(row[1:])],
        {key: count for key, count in (dict(counts.decisions) | totals).items() if count},
        counts.delays.tolist(),
    )
