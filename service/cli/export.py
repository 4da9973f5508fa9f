"""`sortucb export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from service.cli.log_options import FromTime, IncludeOpen, ToTime
from service.cli.options import DEFAULT_DATA_DIR, DatabaseUrl, DataDir
lazy from service.offline.export import build_copy_options, export_table, require_writable
lazy from service.offline.log_source import LogSource
lazy from service.offline.time_range import TimeRange
lazy from service.offline.workspace import open_workspace


def run_export(
    file: Annotated[
        Path, Argument(help="The output: .parquet, or .csv, .tsv or .jsonl with an optional .gz.")
    ],
    slot: Annotated[str, Option(help="The slot name.")],
    from_time: FromTime = None,
    to_time: ToTime = None,
    include_open: IncludeOpen = False,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    database_url: DatabaseUrl = None,
) -> None:
    """Export a slot's history, with one impression per row."""
    build_copy_options(file)  # reject an unsupported suffix before reading the database
    require_writable(file)
    time_range = TimeRange.from_options(from_time, to_time)
    source = LogSource(None, slot, data_dir, database_url, include_open, time_range=time_range)
    with open_workspace() as workspace:
        table, closed_count, open_count = source.stage_history(workspace)
        export_table(workspace, table, file)
    echo(f"Wrote {closed_count:,} decisions to {file}.")
    if open_count:
        echo(f"Excluded {open_count:,} still open to feedback; see --include-open.")
