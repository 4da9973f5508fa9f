"""The workloads of the throughput benchmark.

Each function takes the number of requests that the empty route would serve in one run, which scales
the number of bodies where a body cannot be repeated. Such a function is called before each run.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from threading import Thread
from typing import NamedTuple

import httpx

from benchmarks.testbed import Testbed, run_wrk

FEEDBACK_BATCH_SIZE = 100
SELECT_BATCH_SIZE = 10
_DISTINCT_BODY_COUNT = 20_000
_CONTEXT_VALUE_COUNTS = {"device": 3, "country": 30, "publisher": 1000}


class Workload(NamedTuple):
    path: str
    bodies: Iterable[object]
    items_per_request: int = 1
    send_once: bool = False


def prepare_select(testbed: Testbed, baseline_count: int) -> Workload:
    testbed.create_slot()
    return Workload("/select", [{"slot": "home"}])


def prepare_select_with_dashboard(testbed: Testbed, baseline_count: int) -> Workload:
    """Add the requests of an open dashboard and a metrics scrape, every two seconds."""

    def poll_dashboard() -> None:
        with suppress(httpx.TransportError):  # the service has exited
            while True:
                for path in ("/dashboard/overview", "/dashboard/slot?name=home", "/metrics"):
                    testbed.service.http.get(path).raise_for_status()
                time.sleep(2)

    workload = prepare_select(testbed, baseline_count)
    Thread(target=poll_dashboard, daemon=True).start()
    return workload


def prepare_candidates(testbed: Testbed, baseline_count: int) -> Workload:
    rng, ads = Random(), testbed.create_slot(ad_count=1000)
    bodies = [
        {"slot": "home", "candidates": rng.sample(ads, 50)} for _ in range(_DISTINCT_BODY_COUNT)
    ]
    return Workload("/select", bodies)


def prepare_context(testbed: Testbed, baseline_count: int) -> Workload:
    rng, ads = Random(), testbed.create_slot(context_features=list(_CONTEXT_VALUE_COUNTS))

    def build_body() -> object:
        context = {name: str(rng.randrange(count)) for name, count in _CONTEXT_VALUE_COUNTS.items()}
        candidates = [
            {"id": ad, "value": rng.randint(10, 300) / 100, "predicted_ctr": rng.uniform(0, 0.05)}
            for ad in rng.sample(ads, 20)
        ]
        return {"slot": "home", "context": context, "candidates": candidates}

    return Workload("/select", [build_body() for _ in range(_DISTINCT_BODY_COUNT)])


def prepare_select_batches(testbed: Testbed, baseline_count: int) -> Workload:
    names = [f"slot{index}" for index in range(SELECT_BATCH_SIZE)]
    for name in names:
        testbed.create_slot(name)
    body = {"items": [{"slot": name} for name in names]}
    return Workload("/select/batch", [body], SELECT_BATCH_SIZE)


def prepare_exclusions(testbed: Testbed, baseline_count: int) -> Workload:
    rng, ads = Random(), testbed.create_slot(ad_count=10_000)
    bodies = [{"slot": "home", "exclude": rng.sample(ads, 20)} for _ in range(_DISTINCT_BODY_COUNT)]
    return Workload("/select", bodies)


def prepare_many_slots(testbed: Testbed, baseline_count: int) -> Workload:
    names = [f"slot{index}" for index in range(1000)]
    for name in names:
        testbed.create_slot(name)
    return Workload("/select", [{"slot": name} for name in Random().choices(names, k=50_000)])


def prepare_feedback(testbed: Testbed, baseline_count: int) -> Workload:
    return Workload("/feedback", _generate_clicks(testbed, 4 * baseline_count), send_once=True)


def prepare_feedback_batches(testbed: Testbed, baseline_count: int) -> Workload:
    clicks = _generate_clicks(testbed, 14 * baseline_count)
    bodies = ({"items": items} for items in batched(clicks, FEEDBACK_BATCH_SIZE, strict=False))
    return Workload("/feedback/batch", bodies, FEEDBACK_BATCH_SIZE, send_once=True)


def _generate_clicks(testbed: Testbed, min_click_count: int) -> Iterator[object]:
    """Serve pages of three ads, and return a click on each ad, ordered by position."""
    testbed.create_slot()
    pages: list[tuple[str, list[str]]] = []
    request = {"slot": "home", "min_size": 3, "max_size": 3}
    with TemporaryDirectory() as directory:
        response_path = Path(directory, "responses")
        while 3 * len(pages) < min_click_count:
            run_wrk(f"{testbed.service.url}/select", [request], 2, response_path=response_path)
            for line in response_path.read_text().split("\n")[:-1]:
                selection = json.loads(line)
                pages.append((selection["decision_id"], selection["ads"]))
    testbed.service.wait_for_archive()
    return (
        {"decision_id": decision_id, "clicked": [ads[position]]}
        for position in range(3)
        for decision_id, ads in pages
    )
