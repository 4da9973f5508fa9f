"""Time and memory of `sortucb import` on a uniform CSV log with two context features."""

import argparse
import asyncio
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks.offline_speed import SORTUCB_EXECUTABLE, measure_command
from service.schemas.slots import SlotDefinition
from service.storage.sql.database import Database
from service.storage.sql.slot_writes import SlotWriter
from service.storage.sql.url import resolve_database_url

# Pages of 2 of 100 ads, with 3 devices, 20 countries and a CTR of 5%.
LOG_QUERY = """
SELECT i // 2 AS decision_id, 2 AS size, i % 2 + 1 AS position,
    'ad-' || (hash(i // 2) % 100 + i % 2 * (1 + hash(-1 - i) % 99)) % 100 AS ad,
    (hash(i + 0.5) % 20 = 0)::INTEGER AS click, 0.01 AS propensity,
    hash(i // 2) // 100 % 3 AS device, hash(i // 2) // 300 % 20 AS country
FROM range({row_count}) AS counter(i)"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    row_count = parser.parse_args().rows
    ad_names = [f"ad-{index}" for index in range(100)]
    definition = SlotDefinition(ads=[*ad_names], max_size=2, context_features=["device", "country"])
    with TemporaryDirectory() as directory:
        with closing(Database(resolve_database_url(None, Path(directory)))) as database:
            database.migrate_schema()
            asyncio.run(SlotWriter(database, {}, lambda: 0).define_slot("home", definition))
        path = f"{directory}/log.csv"
        duckdb.execute(f"COPY ({LOG_QUERY.format(row_count=row_count)}) TO ?", [path])
        command = ["import", path, "--slot", "home", "--data-dir", directory]
        print(f"{row_count:,} rows: {measure_command([SORTUCB_EXECUTABLE, *command])}")


if __name__ == "__main__":
    main()
