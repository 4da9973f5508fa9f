"""The memory of a slot with 20 live ads and 180,000 removed ones, and the fairness of planning."""

import argparse
import asyncio
import time
from contextlib import closing
from typing import Any

from benchmarks.limits import create_layout_slot, list_ad_names, read_memory_mb
from benchmarks.testbed import start_testbed
from policy_core.domain.cells import Stratum, encode_cell_key
from service.config import Config
from service.domain.counters import DECISIONS, IMPRESSIONS, Total
from service.processes.bootstrap import prepare_stores
from service.schemas.limits import MAX_ADS
from service.schemas.serving import SelectRequest
from service.serving.engine import Engine
from service.storage.sql.counters import increment_counters
from service.storage.sql.database import Database

LIVE_AD_COUNT = 20
ROTATION_COUNT = 9
REQUEST_INTERVAL_S = 0.005


def create_churned_slot(service: Any) -> None:
    """Create the first slot, "churned". Each of its ads has had an impression on a page of one."""
    for rotation in range(ROTATION_COUNT):
        service.put_slot("churned", ads=list_ad_names(MAX_ADS, f"ad{rotation}-"), max_size=3)
    service.put_slot("churned", ads=list_ad_names(LIVE_AD_COUNT), max_size=3)
    ad_count, stratum_key = ROTATION_COUNT * MAX_ADS, Stratum().key
    amounts = {
        (1, IMPRESSIONS + encode_cell_key(ad, 0, 1, 0, stratum_key)): 1 for ad in range(ad_count)
    }
    for key in (DECISIONS + stratum_key, Total.DECISIONS, Total.IMPRESSIONS):
        amounts[1, int(key)] = ad_count
    with (
        closing(Database(service.stores.sql_url)) as database,
        database.open_transaction() as connection,
    ):
        increment_counters(connection, amounts)


async def measure_max_plan_age_s(sql_url: str, other_slot: str, duration_s: float) -> float:
    """Return the greatest age of the slot "small"'s plan, while it and `other_slot` are busy."""
    engine = Engine(await prepare_stores(Config(sql_url, None)))
    await engine.start()
    await engine.select(SelectRequest(slot=other_slot))
    deadline, max_age_s = time.monotonic() + duration_s, 0.0

    async def send_requests(slot_name: str) -> None:
        while time.monotonic() < deadline:
            await engine.select(SelectRequest(slot=slot_name))
            await asyncio.sleep(REQUEST_INTERVAL_S)

    traffic = asyncio.gather(send_requests("small"), send_requests(other_slot))
    slot = await engine.slot_registry.load_slot("small")
    while not traffic.done():
        if plan := engine.plan_scheduler.get_cached_plan(slot):
            max_age_s = max(max_age_s, engine.clock.get_monotonic_time() - plan.created_at)
        await asyncio.sleep(REQUEST_INTERVAL_S)
    await traffic
    await engine.stop()
    return max_age_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration-s", type=float, default=60)
    duration_s = parser.parse_args().duration_s
    with start_testbed("sqlite") as (service, _):
        create_churned_slot(service)
        service.stop()
        service.start()
        for _ in range(200):
            service.select("churned")
        service.get_stats("churned")
        for name, pid in service.child_pids.items():
            print(f"churned slot, {name}: {read_memory_mb(pid):.0f} MB")
        service.http.timeout = 120
        create_layout_slot(service, 1.0, "layouts")
        service.put_slot("small", ads=list_ad_names(LIVE_AD_COUNT), max_size=3)
        service.stop()
        for name in ("churned", "layouts"):
            age_s = asyncio.run(measure_max_plan_age_s(service.stores.sql_url, name, duration_s))
            print(f"greatest age of a small slot's plan beside the {name} slot: {age_s:.2f} s")


if __name__ == "__main__":
    main()
