"""Files and data frames as DuckDB queries. Text is read as VARCHAR, so id 007 differs from 7."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from service.domain.errors import UserError
from service.offline.ingest.delimited import (
    MAX_LINE_BYTES,
    TextFile,
    find_header,
    read_worksheet,
    write_strict_csv,
)
from service.offline.ingest.paths import InputFile, list_input_files, translate_decompression_errors
from service.offline.ingest.tables import (
    HeaderPredicate,
    InputTable,
    ReadOptions,
    TableSource,
    fetch_column_names,
)
from service.offline.sql_text import quote_identifier, quote_literal
from service.offline.workspace import Workspace

_CSV_OPTIONS = (
    """auto_detect = false, header = false, comment = '', quote = '"', escape = '"', """
    f"max_line_size = {MAX_LINE_BYTES}, buffer_size = {MAX_LINE_BYTES}"
)
_JSON_KEY_OPTIONS = (
    "sample_size = -1, maximum_depth = 1, map_inference_threshold = -1, "
    "field_appearance_threshold = 0, union_by_name = true"
)


def get_source_paths(source: TableSource | None) -> list[Path]:
    """Return the paths of `source`; none for a data frame."""
    if isinstance(source, str | PathLike):
        return [Path(source)]
    return [Path(path) for path in source] if isinstance(source, Sequence) else []


@dataclass(frozen=True)
class TableReader:
    workspace: Workspace
    options: ReadOptions
    converts_text: bool = False
    """Convert all delimited text with `write_strict_csv`, which is slower than DuckDB's parser."""

    def open_table(self, source: TableSource, is_header: HeaderPredicate) -> InputTable:
        """Return the union of the files of `source`, matched by column name, or its data frame."""
        paths = get_source_paths(source)
        if not paths:
            view_name = self.workspace.generate_name("frame")
            self.workspace.connection.register(view_name, source)
            return InputTable("the table", view_name, fetch_column_names(self.workspace, view_name))
        files = list_input_files(self.workspace, paths, self.options.format)
        paths_by_call = defaultdict(list)
        for file in files:
            with translate_decompression_errors(file.path):
                path, function, arguments = self._prepare_file(file, is_header)
            paths_by_call[function, arguments].append(path)
        has_partitions = any(path.is_dir() for path in paths)
        selects = [
            f"FROM {self._build_call(function, call_paths, arguments, has_partitions)}"
            for (function, arguments), call_paths in paths_by_call.items()
        ]
        query = f"({' UNION ALL BY NAME '.join(selects)})"
        name = paths[0].resolve().name if has_partitions else paths[0].name
        if len(paths) > 1:
            name += f" and {len(paths) - 1:,} more"
        is_delimited = files[0].format not in ("parquet", "jsonl")
        row_label = "row {} below the header" if is_delimited else "row {}"
        if len(files) > 1:
            row_label = "row {} of the concatenated files"
        columns = fetch_column_names(self.workspace, query)
        return InputTable(name, query, columns, is_delimited, row_label)

    def _prepare_file(self, file: InputFile, is_header: HeaderPredicate) -> tuple[Path, str, str]:
        """Return the path, the name and the arguments of the DuckDB function that reads `file`."""
        if file.compression == "zstd":  # DuckDB accepts a truncated zstd stream
            with file.open_bytes() as stream:
                stream.seek(0, 2)
        if file.format == "parquet":
            return file.path, "read_parquet", "union_by_name = true"
        if file.format == "jsonl":
            return file.path, "read_json", f"records = true, compression = '{file.compression}'"
        name, path, options = file.path.name, file.path, self.options
        rows: Iterable[list[str]]
        if file.format == "xlsx":
            rows = read_worksheet(path, is_header, options)
            header, needs_conversion = find_header({",": rows}, is_header, options), True
        else:
            text = TextFile.from_bytes(name, file.open_bytes, options.encoding)
            header = text.find_header(is_header, options)
            rows = text.read_rows(header.delimiter)
            needs_conversion = self.converts_text or text.encoding != "utf-8-sig"
        if not header.columns:
            raise UserError(f"{name} is empty")
        if header.data_start > 1 and is_header(header.columns):
            self.workspace.print_note(f"{name}: skipped the lines above the header")
        dialect = (
            f"delim = {quote_literal(header.delimiter)}, skip = {header.data_start}, "
            f"compression = '{file.compression}'"
        )
        if needs_conversion:
            partitions = [part for part in path.resolve().parent.parts if "=" in part]
            path = self.workspace.directory.joinpath(
                *partitions, self.workspace.generate_name("csv")
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            write_strict_csv(name, rows, header, path)
            dialect = r"delim = ',', new_line = '\r\n'"
        return path, "read_csv", f"{_CSV_OPTIONS}, {dialect}, {_format_schema(header.columns)}"

    def _build_call(
        self, function: str, paths: list[Path], arguments: str, has_partitions: bool
    ) -> str:
        patterns = ", ".join(quote_literal(glob.escape(str(path.resolve()))) for path in paths)
        arguments = f"[{patterns}], {arguments}"
        if function == "read_json":
            key_query = f"read_json({arguments}, hive_partitioning = false, {_JSON_KEY_OPTIONS})"
            arguments += f", {_format_schema(fetch_column_names(self.workspace, key_query))}"
        partitioning = "true, hive_types_autocast = false" if has_partitions else "false"
        return f"{function}({arguments}, hive_partitioning = {partitioning})"


def _format_schema(columns: list[str]) -> str:
    column_types = ", ".join(f"{quote_identifier(column)}: 'VARCHAR'" for column in columns)
    return f"columns = {{{column_types}}}"
