"""A table as an SQL expression, and the options that select and interpret its source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal, NamedTuple, Protocol

from service.offline.sql_text import quote_identifier
from service.offline.workspace import Workspace

type FileFormat = Literal["csv", "tsv", "jsonl", "parquet", "xlsx"]
type HeaderPredicate = Callable[[list[str]], bool]
type SampleValues = dict[str, list[str]]
"""The non-null values of each column in a table's first rows. Nested values are JSON."""

SAMPLE_ROW_COUNT = 200


class DataFrame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self) -> object: ...


type TableSource = str | PathLike[str] | Sequence[str | PathLike[str]] | DataFrame


@dataclass(frozen=True)
class ReadOptions:
    """How to read a log. Up to `context`, each attribute is a command-line option."""

    columns: Mapping[str, str] = field(default_factory=dict)
    format: FileFormat | None = None
    encoding: str | None = None
    header: Sequence[str] = ()
    sheet: str | None = None
    where: Sequence[str] = ()
    list_separator: str | None = None
    clicks: TableSource | None = None
    join: Sequence[str] = ()
    fixed_size: bool = False
    context: Mapping[str, str] = field(default_factory=dict)
    """The column of each feature. In an export, it is a key of the `context` column."""
    optional_context: Sequence[str] = ()
    """Further features, each read from the column of its name if an external log has one."""
    feature_fields: Sequence[str] = ()
    """Which of an export's `context`, `bids` and `predicted_ctrs` to read. Each adds requests."""


class InputTable(NamedTuple):
    name: str
    query: str
    """An SQL table expression, for use after FROM."""
    columns: list[str]
    is_delimited: bool = False
    row_label: str = "row {}"
    """The template of a row's location in an error message."""

    def cast_column_to_double(self, column: str) -> InputTable:
        """Return a copy whose reader parses `column` as DOUBLE, and raises on other values."""
        name = quote_identifier(column)
        return self._replace(query=self.query.replace(f"{name}: 'VARCHAR'", f"{name}: 'DOUBLE'"))

    def add_columns(self, expressions: Mapping[str, str]) -> InputTable:
        """Return a copy with a column for each SQL expression, replacing any of the same name."""
        replaced_names = {name.casefold() for name in expressions}
        kept = [column for column in self.columns if column.casefold() not in replaced_names]
        select_list = [
            *map(quote_identifier, kept),
            *(f"{sql} AS {quote_identifier(name)}" for name, sql in expressions.items()),
        ]
        query = f"(SELECT {', '.join(select_list)} FROM {self.query})"
        return self._replace(query=query, columns=[*kept, *expressions])

    def filter_rows(self, predicate: str) -> InputTable:
        return self._replace(query=f"(FROM {self.query} WHERE {predicate})")

    def fetch_sample(self, workspace: Workspace) -> SampleValues:
        values = ", ".join(f"format_value({quote_identifier(name)})" for name in self.columns)
        rows = workspace.fetch_rows(f"SELECT {values} FROM {self.query} LIMIT {SAMPLE_ROW_COUNT}")
        return {
            column: [row[index] for row in rows if row[index] is not None]
            for index, column in enumerate(self.columns)
        }


class MappedTable(NamedTuple):
    """A table and the column of each field. Columns without a field remain in `table`."""

    table: InputTable
    column_by_field: dict[str, str]

    def quote_field(self, field: str) -> str:
        return quote_identifier(self.column_by_field[field])

    def derive_fields(self, expressions: Mapping[str, str]) -> MappedTable:
        """Return a copy in which each field of `expressions` has the value of that SQL."""
        columns = {name: self.column_by_field.get(name, f"derived {name}") for name in expressions}
        table = self.table.add_columns({columns[name]: sql for name, sql in expressions.items()})
        return MappedTable(table, self.column_by_field | columns)


def fetch_column_names(workspace: Workspace, query: str) -> list[str]:
    return [row[0] for row in workspace.fetch_rows(f"DESCRIBE FROM {query}")]
