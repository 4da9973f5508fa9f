"""The input of an offline command: files, a data frame, or a slot's history in the database."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from service.domain.errors import UserError
from service.offline.ingest.fields import is_log_header
from service.offline.ingest.files import TableReader
from service.offline.ingest.impressions import LogView
from service.offline.ingest.loader import LoadedLog, load_log
from service.offline.ingest.tables import InputTable, ReadOptions, TableSource
from service.offline.time_range import TimeRange
from service.offline.workspace import Workspace
from service.runtime.clock import Clock

# Importing SQLAlchemy takes longer than reading a small file.
lazy from service.offline.ingest.history import StagedHistory, stage_history
lazy from service.storage.sql.database import Database
lazy from service.storage.sql.export_queries import DecisionFilter
lazy from service.storage.sql.read_only import resolve_writable_url
lazy from service.storage.sql.url import resolve_database_url

_MAX_TIMESTAMP_MS = 2**62


@dataclass(frozen=True)
class LogSource:
    table_source: TableSource | None
    slot_name: str | None
    data_dir: Path
    database_url: str | None
    include_open: bool = False
    read_options: ReadOptions = field(default_factory=ReadOptions)
    clock: Clock = field(default_factory=Clock)
    time_range: TimeRange = field(default_factory=TimeRange)

    def load_log(self, workspace: Workspace, view: LogView, is_revenue: bool) -> LoadedLog:
        """Load the log. Unless `is_revenue`, every click has value 1 and ads have no cost."""
        source, options = self.table_source, self.read_options
        if (source is None) == (self.slot_name is None):
            raise UserError("specify either a log file or --slot")
        if source is not None and self.time_range != TimeRange():
            raise UserError("--from and --to require --slot. To filter a file, use --where")
        if source is None:
            table = self._stage_closed_decisions(workspace)
            return load_log(TableReader(workspace, options), table, view, is_revenue)

        def load_table(*, converts_text: bool) -> LoadedLog:
            reader = TableReader(workspace, options, converts_text)
            table = reader.open_table(source, partial(is_log_header, options=options))
            return load_log(reader, table, view, is_revenue)

        try:
            return load_table(converts_text=False)
        except duckdb.InvalidInputException, duckdb.IOException:
            # The conversion accepts mixed line endings and blank lines, or names the invalid line.
            return load_table(converts_text=True)

    def with_read_options(self, **changes: Any) -> LogSource:
        return replace(self, read_options=replace(self.read_options, **changes))

    def stage_history(self, workspace: Workspace) -> StagedHistory:
        url = resolve_database_url(self.database_url, self.data_dir)
        url = resolve_writable_url(url, workspace.directory)
        with closing(Database.open_existing(url)) as database:
            cutoff_ms = _MAX_TIMESTAMP_MS if self.include_open else self.clock.get_time_ms()
            selection = DecisionFilter(cutoff_ms, *self.time_range)
            return stage_history(workspace, database, self.slot_name or "", selection)

    def _stage_closed_decisions(self, workspace: Workspace) -> InputTable:
        table, closed_count, open_count = self.stage_history(workspace)
        if open_count and not closed_count:
            raise UserError(
                f"all {open_count:,} decisions of {table.name} are still open to feedback. "
                "Wait for the feedback window to end, or pass --include-open"
            )
        return table
