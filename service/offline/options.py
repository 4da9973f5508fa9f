"""The options of every command that reads a log, as keyword arguments."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypedDict, get_args

from service.domain.errors import UserError
from service.offline.ingest.columns import parse_column_overrides
from service.offline.ingest.fields import FIELD_ALIASES
from service.offline.ingest.tables import FileFormat, ReadOptions, TableSource
from service.offline.log_source import LogSource
from service.offline.time_range import TimeRange
from service.schemas.limits import MAX_CONTEXT_FEATURES


class LogOptions(TypedDict, total=False):
    """Command-line options by name. `columns`, `from_time` and `to_time` are `--column`, `--from`
    and `--to`.
    """

    columns: Mapping[str, str] | Sequence[str] | None
    format: FileFormat | None
    encoding: str | None
    header: str | Sequence[str] | None
    sheet: str | None
    where: str | Sequence[str] | None
    list_separator: str | None
    clicks: TableSource | None
    join: str | Sequence[str] | None
    fixed_size: bool
    context: str | Sequence[str] | None
    slot: str | None
    from_time: str | None
    to_time: str | None
    include_open: bool
    data_dir: str | PathLike[str]
    database_url: str | None


def build_log_source(log: TableSource | None, options: LogOptions) -> LogSource:
    if unknown_names := options.keys() - LogOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    formats = get_args(FileFormat.__value__)
    if (file_format := options.get("format")) not in (None, *formats):
        raise UserError(f"format must be one of {formats}, not {file_format!r}")
    columns, header = options.get("columns") or (), options.get("header") or ()
    if isinstance(columns, Mapping):
        columns = [f"{field}={name}" for field, name in columns.items()]
    read_options = ReadOptions(
        parse_column_overrides(columns, FIELD_ALIASES),
        file_format,
        options.get("encoding"),
        header.split(",") if isinstance(header, str) else header,
        options.get("sheet"),
        convert_to_list(options.get("where")),
        options.get("list_separator"),
        options.get("clicks"),
        convert_to_list(options.get("join")),
        options.get("fixed_size", False),
        _parse_context(convert_to_list(options.get("context"))),
    )
    return LogSource(
        None if isinstance(log, list | tuple) and not log else log,
        options.get("slot"),
        Path(options.get("data_dir", "sortucb-data")),
        options.get("database_url"),
        options.get("include_open", False),
        read_options,
        time_range=TimeRange.from_options(options.get("from_time"), options.get("to_time")),
    )


def _parse_context(items: list[str]) -> dict[str, str]:
    """Return the column of each feature. An item is COLUMN or FEATURE=COLUMN."""
    parts = (item.partition("=") for item in items)
    columns = {feature: column or feature for feature, _, column in parts}
    if len(columns) > MAX_CONTEXT_FEATURES:
        raise UserError(
            f"--context takes at most {MAX_CONTEXT_FEATURES} columns, not {len(columns)}"
        )
    return columns


def convert_to_list(values: str | Sequence[str] | None) -> list[str]:
    return [values] if isinstance(values, str) else list(values or ())
