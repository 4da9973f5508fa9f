"""How much `/metrics` at many slots, or a very large request, delays another slot's `/select`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import typer

from benchmarks.fixed_rate import measure_latencies_ms
from benchmarks.testbed import Testbed, start_testbed

_PROBES_PER_S = 200
_CANDIDATE_COUNT = 20_000


def print_latencies(
    testbed: Testbed, name: str, path: str, body: object | None, duration_s: int
) -> None:
    """Probe the slot `home` while requesting `path` repeatedly; with `body`, by POST."""
    service, durations_s = testbed.service, []
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
    headers = {"content-type": "application/json"}
    service.http.request(method, path, content=content, headers=headers).raise_for_status()
    probe_arguments = service.port, [{"slot": "home"}], _PROBES_PER_S, duration_s
    with ThreadPoolExecutor(1) as pool:
        probes = pool.submit(measure_latencies_ms, *probe_arguments)
        while not probes.done():
            start_time = time.perf_counter()
            service.http.request(method, path, content=content, headers=headers).raise_for_status()
            durations_s.append(time.perf_counter() - start_time)
            time.sleep(0.2)
    p50_ms, p99_ms, max_ms = np.percentile(probes.result(), [50, 99, 100])
    print(
        f"{name} takes {np.median(durations_s) * 1000:,.0f} ms; /select meanwhile: "
        f"p50 {p50_ms:.1f} ms, p99 {p99_ms:.1f} ms, maximum {max_ms:.1f} ms"
    )


def main(slots: int = 10_000, seconds: int = 10) -> None:
    with start_testbed("redis+sqlite") as testbed:
        testbed.create_slot()
        testbed.service.select("home")
        print_latencies(testbed, "/healthz", "/healthz", None, seconds)
        rng, ads = Random(0), testbed.create_slot("large", ad_count=_CANDIDATE_COUNT)
        body = {"slot": "large", "candidates": [{"id": ad, "value": rng.random()} for ad in ads]}
        print_latencies(testbed, f"{_CANDIDATE_COUNT:,} candidates", "/select", body, seconds)
        testbed.service.wait_for_archive()
        for index in range(slots):
            testbed.create_slot(f"slot{index}", ad_count=6)
        print_latencies(testbed, f"/metrics at {slots:,} slots", "/metrics", None, seconds)


if __name__ == "__main__":
    typer.run(main)
