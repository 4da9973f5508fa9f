"""Bytes per decision in Redis and in SQL, and the latency of `/select` during a Redis outage."""

import time
from typing import Any

from benchmarks.testbed import Testbed, run_wrk, start_testbed

THREE_AD_REQUEST = {"slot": "home", "min_size": 3, "max_size": 3}
REQUESTS = {
    "three ads": THREE_AD_REQUEST,
    "three ads of 50 candidates": THREE_AD_REQUEST
    | {"candidates": [f"ad{index}" for index in range(500, 550)]},
}


def read_sql_bytes(testbed: Testbed) -> int:
    if testbed.service.stores.database_url:
        query = "SELECT pg_total_relation_size('decisions')"
    else:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return int(testbed.service.stores.execute_sql(query)[0][0])


def measure_bytes_per_decision(stores: str, request: dict[str, Any]) -> tuple[float, float]:
    """Return the bytes in (Redis, SQL)."""
    with start_testbed(stores) as testbed:
        testbed.create_slot(ad_count=1000)
        service, samples = testbed.service, []
        for duration_s in (2, 8):  # the first run creates the counters, whose size is constant
            run_wrk(f"{service.url}/select", [request], duration_s)
            service.wait_for_archive()
            redis_info = testbed.redis.client.info()
            redis_bytes = redis_info["used_memory"] - redis_info["mem_not_counted_for_evict"]
            samples.append(
                (service.get_stats("home")["decisions"], redis_bytes, read_sql_bytes(testbed))
            )
    decision_count, redis_bytes, sql_bytes = (
        after - before for before, after in zip(*samples, strict=True)
    )
    return redis_bytes / decision_count, sql_bytes / decision_count


def measure_max_outage_latency_ms(outage_method: str, recovery_method: str) -> float:
    """Measure a busy slot, an idle slot, and a slot that is changed during the outage."""
    slot_names = ("busy", "idle", "changed")
    with start_testbed("redis+sqlite") as testbed:
        for name in slot_names:
            testbed.create_slot(name)
        time.sleep(1.5)
        testbed.service.select("busy")
        getattr(testbed.redis, outage_method)()
        testbed.service.http.put("/slots/changed/ads/ad0", json={"paused": True})
        latencies_ms: list[float] = []
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            for name in slot_names:
                response = testbed.service.http.post("/select", json={"slot": name})
                assert response.json()["degraded"]
                latencies_ms.append(response.elapsed.total_seconds() * 1000)
        getattr(testbed.redis, recovery_method)()
    return max(latencies_ms)


def main() -> None:
    for stores in ("redis+sqlite", "redis+postgresql"):
        for name, request in REQUESTS.items():
            redis_bytes, sql_bytes = measure_bytes_per_decision(stores, request)
            print(f"{stores}, {name}: {redis_bytes:.0f} bytes in Redis, {sql_bytes:.0f} in SQL")
    for outage_method, recovery_method in (("suspend", "resume"), ("kill", "start")):
        latency_ms = measure_max_outage_latency_ms(outage_method, recovery_method)
        print(f"maximum /select latency after Redis {outage_method}: {latency_ms:.0f} ms")


if __name__ == "__main__":
    main()
