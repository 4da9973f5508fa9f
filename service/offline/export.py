"""Atomic file output, and the export of a table of impressions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from service.domain.errors import UserError
from service.offline.ingest.columns import FORMULA_PREFIX_PATTERN
from service.offline.ingest.paths import get_suffix_format
from service.offline.ingest.tables import FileFormat, InputTable
from service.offline.sql_text import format_duckdb_error, quote_literal
from service.offline.workspace import Workspace

# A spreadsheet that also splits at `;` would find a formula in the unquoted id `x;=1+1;`.
_CSV_OPTIONS = "FORMAT csv, FORCE_QUOTE (ad, layout, context, request_id)"
_COPY_OPTIONS: dict[FileFormat, str] = {
    "csv": _CSV_OPTIONS,
    "tsv": f"{_CSV_OPTIONS}, DELIMITER '\t'",
    "jsonl": "FORMAT json",
    "parquet": "FORMAT parquet, COMPRESSION zstd",
}
_ESCAPED_COLUMNS = ("ad", "layout", "request_id")
"""Columns of user-supplied text. JSON starts with `[` or `{`, which start no formula."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` only if the block succeeds."""
    destination = path.resolve()
    try:
        with TemporaryDirectory(prefix=".sortucb-", dir=destination.parent) as directory:
            temporary_path = Path(directory, "output")
            yield temporary_path
            if destination.exists():
                temporary_path.chmod(destination.stat().st_mode)
            temporary_path.replace(destination)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    except duckdb.Error as error:
        raise UserError(f"cannot write {path}: {format_duckdb_error(error)}") from None


def require_writable(path: Path | None, *input_paths: Path | None) -> None:
    """Validate an output path, so that a command fails before it processes its input."""
    if path is None:
        return
    if not path.resolve().parent.is_dir():
        raise UserError(f"cannot write {path}: directory {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise UserError(f"cannot write {path}: it is not a file")
    if path.resolve() in {input_path.resolve() for input_path in input_paths if input_path}:
        raise UserError(f"cannot overwrite {path}: it is an input file")


def build_copy_options(path: Path) -> str:
    """Return the options of DuckDB's COPY for the format that the suffix of `path` selects."""
    file_format, is_gzipped = get_suffix_format(path), path.suffix.lower() == ".gz"
    is_supported = file_format in _COPY_OPTIONS and not path.suffix.lower().startswith(".zst")
    if file_format is None or not is_supported or (file_format == "parquet" and is_gzipped):
        raise UserError(
            f"{path} must end in .parquet, or in .csv, .tsv or .jsonl with an optional .gz"
        )
    return _COPY_OPTIONS[file_format] + (", COMPRESSION gzip" if is_gzipped else "")


def export_table(workspace: Workspace, table: InputTable, path: Path) -> None:
    """Write `table` to `path`. In CSV and TSV, escape text that starts a spreadsheet formula."""
    select_list = "*"
    if get_suffix_format(path) in ("csv", "tsv"):
        pattern, replacement = quote_literal(f"^({FORMULA_PREFIX_PATTERN})"), quote_literal("'\\1")
        escaped_columns = ", ".join(
            f"regexp_replace({column}, {pattern}, {replacement}) AS {column}"
            for column in _ESCAPED_COLUMNS
        )
        select_list = f"* REPLACE ({escaped_columns})"
    workspace.start_step(f"writing {path.name}")
    with write_atomically(path) as temporary_path:
        workspace.connection.execute(
            f"COPY (SELECT {select_list} FROM {table.query}) "
            f"TO {quote_literal(str(temporary_path))} ({build_copy_options(path)})"
        )
