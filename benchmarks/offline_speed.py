"""Process time and memory of `sortucb evaluate`, against pandas.read_csv with numpy estimators."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

SORTUCB_EXECUTABLE = str(Path(sys.executable).with_name("sortucb"))
AD_COUNT, POSITION_COUNT = 80, 3

# Propensities vary by row in both schemas.
REQUIRED_COLUMNS = f"""'ad-' || hash(i, 1) % {AD_COUNT} AS item_id,
    1 + i % {POSITION_COUNT} AS position, (hash(i * 7) % 200 = 0)::INTEGER AS click,
    round(1 / ({AD_COUNT} * (0.5 + hash(i * 13) % 10000 / 10000)), 8) AS propensity_score"""
SELECT_LIST_BY_SCHEMA = {
    "4 columns": REQUIRED_COLUMNS,
    "7 columns": f"""epoch_ms(1574553600000 + 7 * i) AS timestamp, {REQUIRED_COLUMNS},
        md5((i // {POSITION_COUNT} % 50000)::VARCHAR) AS visitor, 'web' AS platform""",
}
DUCKDB_SCRIPT = "import duckdb, sys; duckdb.execute(sys.argv[1])"
# The tuned baseline passes the columns and their types to read_csv.
BASELINE_SCRIPT = """
import json, sys
import numpy as np, pandas as pd

types = {"item_id": "category", "position": "int16", "click": "int8", "propensity_score": float}
options = {"usecols": list(types), "dtype": types} if sys.argv[2] == "tuned" else {}
log = pd.read_csv(sys.argv[1], **options)
ad, ads = pd.factorize(log["item_id"])
position, click = log["position"].to_numpy() - 1, log["click"].to_numpy()
weight = 1 / len(ads) / log["propensity_score"].to_numpy()
row_count, cell_count = len(log), len(ads) * (position.max() + 1)
key = np.arange(row_count) % 4 * cell_count + position * len(ads) + ad
impressions, clicks = (np.bincount(key, x, 4 * cell_count).reshape(4, -1) for x in (None, click))
prediction = (clicks.sum(0) - clicks) / (impressions.sum(0) - impressions)
weighted_click, residual = weight * click, weight * (click - prediction.ravel()[key])
ips, snips = weighted_click.mean(), weighted_click.sum() / weight.sum()
variances = weighted_click.var(), (weighted_click - snips * weight).var(), residual.var()
max_weight = weight.max()
values = {"ips": ips, "snips": snips, "dr": prediction.mean() + residual.mean()}
estimates = {name: {"value": value} for name, value in values.items()}
effective_sample_size = weight.sum() ** 2 / (weight @ weight)
print(json.dumps({"estimates": estimates, "effective_sample_size": effective_sample_size}))
"""


class Measurement(NamedTuple):
    wall_time_s: float
    cpu_time_s: float
    peak_memory_mb: float
    stdout: bytes

    def __str__(self) -> str:
        return (
            f"{self.wall_time_s:5.2f} s wall {self.cpu_time_s:5.2f} s CPU "
            f"{self.peak_memory_mb:5.0f} MB"
        )


def measure_command(command: list[str]) -> Measurement:
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
        wall_time_s = time.perf_counter() - start_time
        stdout, _ = process.communicate()
    if wait_status:
        raise RuntimeError(f"{command[:3]} failed with {wait_status=}")
    return Measurement(wall_time_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, stdout)


def compare_implementations(path: Path, repeat_count: int) -> dict[str, Measurement]:
    """Return each implementation's fastest of `repeat_count` interleaved runs."""
    commands = {
        "sortucb": [SORTUCB_EXECUTABLE, "evaluate", str(path), "--target", "uniform", "--json"],
        "pandas": [sys.executable, "-c", BASELINE_SCRIPT, str(path), "default"],
        "pandas, tuned": [sys.executable, "-c", BASELINE_SCRIPT, str(path), "tuned"],
    }
    repeats = [list(map(measure_command, commands.values())) for _ in range(repeat_count)]
    ips_values = [
        json.loads(measurement.stdout)["estimates"]["ips"]["value"]
        for measurements in repeats
        for measurement in measurements
    ]
    if max(ips_values) - min(ips_values) > 1e-9:
        raise ValueError(f"the IPS estimates differ: {ips_values}")
    return dict(zip(commands, map(min, zip(*repeats, strict=True)), strict=True))


def write_log(path: Path, select_list: str, row_count: int) -> None:
    """Write in a subprocess, because a child's peak RSS starts from its parent's."""
    statement = f"COPY (SELECT {select_list} FROM range({row_count}) AS t(i)) TO '{path}'"
    command = [sys.executable, "-c", DUCKDB_SCRIPT, statement]
    subprocess.run(command, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        for schema_name, select_list in SELECT_LIST_BY_SCHEMA.items():
            for row_count in arguments.rows:
                write_log(path, select_list, row_count)
                size_mb = path.stat().st_size / 1e6
                print(f"{schema_name}, {row_count:,} rows, {size_mb:,.0f} MB", flush=True)
                measurements = compare_implementations(path, arguments.repeats)
                for name, measurement in measurements.items():
                    ratio = measurement.wall_time_s / measurements["sortucb"].wall_time_s
                    print(f"  {name:14} {measurement}  {ratio:.2f} times sortucb's wall time")


if __name__ == "__main__":
    main()
