"""The CPU time that this process spends to store a decision, with its counters and statistics.

Usage: python -m benchmarks.history_writes [--database-url URL] [--decisions N]
"""

import argparse
import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from itertools import batched, count, product
from random import Random
from tempfile import TemporaryDirectory

from policy_core.domain.request import Request
from service.domain.decision import Decision
from service.domain.slot import Slot
from service.runtime.clock import Clock
from service.schemas.slots import SlotDefinition
from service.serving.slot_registry import SlotRegistry
from service.storage.sql.database import Database
from service.storage.sql.decisions import WRITE_LOCK, upsert_decisions

AD_COUNT = 100
BATCH_SIZES = (16, 4_000)
_decision_ids = count(time.time_ns())


def build_paid_request(rng: Random) -> Request:
    """Six features of ten values, and 20 candidates with bids and predictions."""
    return Request(
        candidates=tuple(sorted(rng.sample(range(AD_COUNT), 20))),
        context=tuple((f"feature-{index}", str(rng.randrange(10))) for index in range(6)),
        values=tuple(round(rng.random(), 2) for _ in range(20)),
        predicted_ctrs=tuple(round(rng.random() / 10, 4) for _ in range(20)),
    )


WORKLOADS: dict[str, Callable[[Random], Request]] = {
    "plain": lambda rng: Request(),
    "context, bids and predictions": build_paid_request,
    "a unique context value": lambda rng: Request(context=(("user", str(rng.random())),)),
}


async def define_slot(database: Database, name: str) -> Slot:
    ad_names = list(map(str, range(AD_COUNT)))
    definition = SlotDefinition.model_validate({"ads": ad_names, "max_size": 3})
    return await SlotRegistry(database, Clock()).define_slot(name, definition)


def build_decision(rng: Random, slot: Slot, workload: str, page_ad_count: int = 4) -> Decision:
    """Return a page of three of the request's first `page_ad_count` eligible ads."""
    request, served_at = WORKLOADS[workload](rng), Clock().get_time_ms()
    ads = tuple(rng.sample((request.candidates or range(AD_COUNT))[:page_ad_count], 3))
    header = next(_decision_ids), slot.id, served_at, served_at, slot.revision, "uniform", None
    marginals = rng.random(), rng.random(), rng.random()
    return Decision(*header, ads, 0, rng.random(), marginals, request=request, values=(1.0,) * 3)


async def measure_writes(database: Database, decision_count: int) -> None:
    database.migrate_schema()
    rng = Random(0)
    for name, batch_size in product(WORKLOADS, BATCH_SIZES):
        slot = await define_slot(database, f"{name} {batch_size}")
        decisions = [build_decision(rng, slot, name) for _ in range(decision_count)]
        started_at = time.process_time()
        for batch in batched(decisions, batch_size, strict=False):
            with database.open_transaction(WRITE_LOCK) as connection:
                upsert_decisions(connection, batch)
        microseconds = (time.process_time() - started_at) / decision_count * 1e6
        print(f"{name}, in batches of {batch_size}: {microseconds:.1f} µs per decision")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--database-url", help="an SQLAlchemy URL; default: a temporary SQLite file"
    )
    parser.add_argument("--decisions", type=int, default=40_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        url = arguments.database_url or f"sqlite:///{directory}/sortucb.db"
        with closing(Database(url)) as database:
            asyncio.run(measure_writes(database, arguments.decisions))


if __name__ == "__main__":
    main()
