"""A temporary DuckDB database with a memory limit and progress output."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from policy_core.evaluation.limits import MAX_POSITIONS
from service.domain.errors import UserError
from service.offline.progress import StepProgress, display_progress
from service.offline.sql_text import format_duckdb_error

MEMORY_LIMIT = "600MB"
"""Above this limit DuckDB spills to the workspace directory."""
MAX_THREADS = 4

_SEPARATOR = r"[,.'' \x{a0}\x{202f}\x{2019}]"
"""A thousands separator, as a regular expression in an SQL string."""
# Each macro returns NULL for a value that it cannot parse.
_PARSER_MACROS = rf"""
CREATE MACRO parse_text(x) AS nullif(trim(x::VARCHAR, ' ' || chr(9) || chr(160)), '');
CREATE MACRO parse_number(x) AS
    CASE WHEN typeof(x) = 'VARCHAR' THEN try_cast(replace(x::VARCHAR, ',', '.') AS DOUBLE)
    ELSE try_cast(x AS DOUBLE) END;
CREATE MACRO parse_integer(x) AS
    CASE WHEN parse_number(x) BETWEEN 0 AND {MAX_POSITIONS} AND parse_number(x) % 1 = 0
    THEN parse_number(x)::INTEGER END;
CREATE MACRO parse_boolean(x) AS
    CASE WHEN parse_number(x) = 1 OR lower(parse_text(x)) IN ('true', 't', 'yes', 'y') THEN true
    WHEN parse_number(x) = 0 OR lower(parse_text(x)) IN ('false', 'f', 'no', 'n') THEN false END;
CREATE MACRO parse_count(x) AS
    CASE WHEN regexp_full_match(parse_text(x), '\d{{1,15}}([.,]00?)?') THEN parse_number(x)::BIGINT
    WHEN regexp_full_match(parse_text(x), '[1-9]\d{{0,2}}({_SEPARATOR}\d\d)*({_SEPARATOR}\d{{3}})+')
    THEN try_cast(regexp_replace(parse_text(x), '\D', '', 'g') AS BIGINT)
    WHEN parse_text(x) IN ('-', '--') THEN 0 END;
CREATE MACRO parse_click_count(x) AS coalesce(parse_count(x), parse_boolean(x)::BIGINT);
CREATE MACRO format_value(x) AS
    CASE WHEN typeof(x) LIKE '%]' OR typeof(x) LIKE 'STRUCT%' THEN to_json(x)::VARCHAR
    ELSE x::VARCHAR END;
CREATE MACRO parse_list(x) AS
    CASE WHEN parse_text(x) IS NULL THEN []
    ELSE coalesce(try_cast(x AS VARCHAR[]), [parse_text(x)]) END;
"""


class Workspace:
    """An in-memory DuckDB connection, and a directory for its temporary files."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.connection = duckdb.connect(
            config={
                "memory_limit": MEMORY_LIMIT,
                "temp_directory": str(directory / "spill"),
                "autoinstall_known_extensions": False,
            }
        )
        # query_progress() returns a value only while enable_progress_bar is set.
        self.connection.execute(
            "SET enable_progress_bar = true; SET enable_progress_bar_print = false"
        )
        self.connection.execute(_PARSER_MACROS)
        [(default_thread_count,)] = self.fetch_rows("SELECT current_setting('threads')")
        self.connection.execute(f"SET threads = {min(default_thread_count, MAX_THREADS)}")
        self._name_counter = count()
        self._printed_notes: set[str] = set()
        self._step_description = "starting"
        self._step_fraction: float | None = None

    def fetch_rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def generate_name(self, prefix: str) -> str:
        """Return an unused name for a view or a temporary file."""
        return f"{prefix}_{next(self._name_counter)}"

    def start_step(self, description: str) -> Callable[[float], None]:
        """Start a progress step, and return a callback that sets its completed fraction.

        Until the first call of the callback, the fraction is that of the running DuckDB query.
        """

        def set_fraction(fraction: float) -> None:
            self._step_fraction = fraction

        self._step_description, self._step_fraction = description, None
        return set_fraction

    def get_progress(self) -> StepProgress:
        fraction = self._step_fraction
        if fraction is None:
            fraction = max(self.connection.query_progress(), 0) / 100  # -1 while no query runs
        return StepProgress(self._step_description, fraction)

    def print_note(self, message: str) -> None:
        """Print a note on the input's format to standard error; it is not part of the report."""
        if message not in self._printed_notes:
            self._printed_notes.add(message)
            print(f"note: {message}", file=sys.stderr)

    def close(self) -> None:
        self.connection.close()


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    """Yield a temporary `Workspace`, and convert DuckDB and OS errors to `UserError`."""
    with (
        TemporaryDirectory(prefix="sortucb-") as directory,
        closing(Workspace(Path(directory))) as workspace,
        display_progress(workspace.get_progress),
    ):
        try:
            yield workspace
        except (duckdb.Error, OSError) as error:
            raise UserError(format_duckdb_error(error)) from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB raises this on SIGINT
                raise KeyboardInterrupt from None
            raise
