"""Time and memory of `sortucb export` and `evaluate --slot` on a long history in SQLite."""

import argparse
import asyncio
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.offline_speed import SORTUCB_EXECUTABLE, measure_command
from service.schemas.slots import SlotDefinition
from service.storage.sql.database import Database
from service.storage.sql.slot_writes import SlotWriter
from service.storage.sql.url import resolve_database_url

# Uniform pages of 1 to 3 of 100 ads, with a click on one page in 19.
INSERT_DECISIONS_SQL = """
WITH RECURSIVE counter(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM counter WHERE i < {row_count})
INSERT INTO decisions (id, slot_id, served_at, expires_at, revision, policy, ads, cls, propensity,
    marginals, holdout, min_size, max_size, exclude, clicked, delays)
SELECT i, 1, i, i + 3600000, 1, 'uniform',
    CASE size WHEN 1 THEN json_array(ad) WHEN 2 THEN json_array(ad, (ad + step) % 100)
        ELSE json_array(ad, (ad + step) % 100, (ad + 2 * step) % 100) END,
    0, CASE size WHEN 1 THEN 1 / 300.0 WHEN 2 THEN 1 / 29700.0 ELSE 1 / 2910600.0 END,
    '[' || substr('{marginal},{marginal},{marginal}', 1, size * {width} - 1) || ']',
    0, 0, 12, '[]', iif(clicked, json_array(ad), NULL), iif(clicked, '[5000]', '[]')
FROM (SELECT i, 1 + i % 3 AS size, i % 100 AS ad, 1 + i % 49 AS step, i % 19 = 0 AS clicked
    FROM counter)
"""


def populate_database(data_directory: Path, decision_count: int) -> None:
    ad_names = [f"ad-{index}" for index in range(100)]
    definition = SlotDefinition(ads=[*ad_names], max_size=3, policy="uniform")
    marginal = repr(1 / 300)
    statement = INSERT_DECISIONS_SQL.format(
        row_count=decision_count, marginal=marginal, width=len(marginal) + 1
    )
    with closing(Database(resolve_database_url(None, data_directory))) as database:
        database.migrate_schema()
        asyncio.run(SlotWriter(database, {}, lambda: 0).define_slot("home", definition))
        with database.open_transaction() as connection:
            connection.exec_driver_sql(statement)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    decision_count = parser.parse_args().decisions
    with TemporaryDirectory() as directory:
        populate_database(Path(directory), decision_count)
        source_options = ["--slot", "home", "--data-dir", directory]
        commands = {
            "export to Parquet": ["export", f"{directory}/home.parquet"],
            "export to CSV": ["export", f"{directory}/home.csv"],
            "evaluate --slot": ["evaluate", "--target", "uniform"],
        }
        print(f"{decision_count:,} decisions")
        for name, command in commands.items():
            measurement = measure_command([SORTUCB_EXECUTABLE, *command, *source_options])
            print(f"  {name:18} {measurement}", flush=True)


if __name__ == "__main__":
    main()
