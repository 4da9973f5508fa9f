"""Runs every documented limit, restarts the service, and serves again, under a memory cap."""

import argparse
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.testbed import start_testbed
from service.schemas import limits

MEMORY_CAP_MB = 2000
LARGE_SLOT_COUNT = 100

type Requests = list[dict[str, Any]]
type Case = Callable[[Any, float], Requests]
"""Fills a service to a fraction of a limit, and returns the `/select` bodies to send."""


def read_memory_mb(pid: int) -> float:
    """Return the proportional set size, which counts a shared page once; 0 if `pid` has ended."""
    with suppress(OSError, IndexError):
        text = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(text.partition("Pss:")[2].split()[0]) / 1024
    return 0.0


def list_ad_names(ad_count: float, prefix: str = "ad") -> list[str]:
    return [f"{prefix}{index}" for index in range(int(ad_count))]


def create_slots(service: Any, slot_count: float, ad_count: int) -> Requests:
    names = list_ad_names(slot_count, "slot")
    for name in names:
        service.put_slot(name, ads=list_ad_names(ad_count), max_size=3)
    return [{"slot": name} for name in names]


def create_largest_slot(service: Any, scale: float) -> Requests:
    """The longest ids and ad lists, and the most context features, value and feedback window."""
    ads = [name.ljust(limits.MAX_ID_LENGTH, "x") for name in list_ad_names(limits.MAX_ADS * scale)]
    features = list_ad_names(limits.MAX_CONTEXT_FEATURES, "feature")
    service.put_slot(
        "home",
        ads=[{"id": ad, "value": limits.MAX_VALUE} for ad in ads],
        max_size=limits.MAX_SIZE,
        feedback_window_s=limits.MAX_WINDOW_S,
        context_features=features,
    )
    request = {"slot": "home", "context": dict.fromkeys(features, "value")}
    return [request | {"candidates": ads}, request | {"exclude": ads[1:]}]


def create_layout_slot(service: Any, scale: float, name: str = "home") -> Requests:
    layout_count = int(limits.MAX_LAYOUTS * scale)
    ads, class_count = list_ad_names(layout_count + limits.MAX_SIZE), limits.MAX_CLASSES * scale
    layouts = [
        {"ads": ads[index : index + limits.MAX_SIZE], "class": f"class{int(index % class_count)}"}
        for index in range(layout_count)
    ]
    service.put_slot(name, ads=ads, max_size=limits.MAX_SIZE, layouts=layouts)
    return [{"slot": name}]


def send_largest_batch(service: Any, scale: float) -> Requests:
    requests = create_slots(service, 1, 100)
    items = [
        {"decision_id": service.select(**requests[0])["decision_id"], "clicked": []}
        for _ in range(int(limits.MAX_BATCH_SIZE * scale))
    ]
    response = service.http.post("/feedback/batch", json={"items": items}).raise_for_status()
    assert {result["status"] for result in response.json()["results"]} == {"recorded"}
    return requests


CASES: dict[str, Case] = {
    "large-slots": lambda service, scale: create_slots(
        service, LARGE_SLOT_COUNT * scale, limits.MAX_ADS
    ),
    "many-slots": lambda service, scale: create_slots(service, limits.MAX_SLOTS * scale, 100),
    "largest-slot": create_largest_slot,
    "layouts": create_layout_slot,
    "batch": send_largest_batch,
}


@contextmanager
def enforce_memory_cap(service: Any) -> Iterator[list[float]]:
    """Yield samples of the memory of all the service's processes. Kill those above the cap."""
    samples_mb, is_finished = [0.0], threading.Event()

    def sample_memory() -> None:
        while not is_finished.wait(0.1):
            pids = service.process.pid, *service.child_pids.values()
            samples_mb.append(sum(map(read_memory_mb, pids)))
            if samples_mb[-1] > MEMORY_CAP_MB:
                print(f"{samples_mb[-1]:.0f} MB exceeds the cap of {MEMORY_CAP_MB} MB")
                os.killpg(service.process.pid, signal.SIGKILL)

    thread = threading.Thread(target=sample_memory)
    thread.start()
    try:
        yield samples_mb
    finally:
        is_finished.set()
        thread.join()


def run_case(name: str, stores: str, scale: float) -> str:
    with start_testbed(stores) as (service, _), enforce_memory_cap(service) as samples_mb:
        service.http.timeout = 120
        requests = CASES[name](service, scale)
        service.stop()
        restart_time = time.monotonic()
        service.start()
        restart_s, service.http.timeout, latencies_s = time.monotonic() - restart_time, 120, []
        for request in requests:
            request_time = time.monotonic()
            selection = service.select(**request)
            latencies_s.append(time.monotonic() - request_time)
            service.send_feedback(selection, clicked=selection["ads"][:1]).raise_for_status()
        assert service.get_stats(requests[-1]["slot"])["clicks"] > 0
        service.get_metrics()
        return f"| {name} | {restart_s:.1f} | {max(latencies_s):.2f} | {max(samples_mb):.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--stores", default="redis+postgresql")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of each limit")
    arguments = parser.parse_args()
    print("| Case | Restart, s | Slowest first request, s | Peak memory, MB |\n|---|---|---|---|")
    for name in arguments.cases or CASES:
        print(run_case(name, arguments.stores, arguments.scale), flush=True)


if __name__ == "__main__":
    main()
