"""The mapping of fields to a table's columns, and row validation with SQL predicates."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from policy_core.evaluation.limits import MAX_POSITIONS
from service.domain.errors import UserError
from service.offline.ingest.tables import InputTable
from service.offline.sql_text import quote_identifier
from service.offline.workspace import Workspace

FORMULA_PREFIX_PATTERN = r"[=+\-@']"
"""A CSV export prefixes matching text with an apostrophe, to prevent formula injection."""

EXPECTED_INTEGER = f"an integer from 0 to {MAX_POSITIONS}"
_MAX_LISTED_COLUMNS = 12


class FieldCheck(NamedTuple):
    field: str
    predicate: str
    """An SQL expression over the fields. NULL counts as false."""
    expected: str
    """The description of a valid value, for the error message. It may contain `{column}`."""


def normalize_name(name: str) -> str:
    """Remove case and separators from `name`, so that 'Item ID' equals 'item_id'."""
    return re.sub(r"[\s_\-.]+", "", name).casefold()


def parse_column_overrides(options: Iterable[str], fields: Iterable[str]) -> dict[str, str]:
    """Parse `--column FIELD=NAME` options. An empty NAME disables the field."""
    field_by_normalized_name = {normalize_name(field): field for field in fields}
    overrides = {}
    for option in options:
        field_name, separator, column = option.partition("=")
        field = field_by_normalized_name.get(normalize_name(field_name))
        if not separator or field is None:
            valid_fields = ", ".join(field_by_normalized_name.values())
            raise UserError(
                f"--column takes FIELD=NAME, not {option!r}. Valid fields: {valid_fields}"
            )
        overrides[field] = column
    return overrides


def match_columns(columns: list[str], names: Iterable[str]) -> list[str]:
    """Return the `columns` that equal one of `names` after normalization."""
    normalized_names = {normalize_name(name) for name in names}
    return [column for column in columns if normalize_name(column) in normalized_names]


def find_column(table: InputTable, name: str) -> str:
    """Return the column called `name`, exactly or else after normalization."""
    matches = [name] if name in table.columns else match_columns(table.columns, [name])
    if not matches:
        raise build_missing_column_error(table, repr(name))
    if len(matches) > 1:
        raise UserError(f"{table.name}: {name!r} is ambiguous: the columns {matches} match")
    return matches[0]


def resolve_columns(
    table: InputTable, aliases_by_field: Mapping[str, tuple[str, ...]], overrides: Mapping[str, str]
) -> dict[str, str]:
    """Return the column of each field in `table`: by override, else by name, else by alias."""
    column_by_field = {}
    unassigned = [column for column in table.columns if column not in overrides.values()]
    for field, aliases in aliases_by_field.items():
        if name := overrides.get(field):
            matches = [find_column(table, name)]
        elif field in overrides:
            continue
        else:
            matches = match_columns(unassigned, [field]) or match_columns(unassigned, aliases)
            # The second of two columns with the same name is called NAME_1.
            matches += match_columns(unassigned, [f"{match}_1" for match in matches])
        if len(matches) > 1:
            raise UserError(
                f"{table.name}: the {field} column is ambiguous: "
                f"{' and '.join(map(repr, matches))} match. Keep or specify only one"
            )
        if matches:
            column_by_field[field] = matches[0]
    return column_by_field


def build_missing_column_error(table: InputTable, column_name: str, hint: str = "") -> UserError:
    header = ", ".join(repr(column[:40]) for column in table.columns[:_MAX_LISTED_COLUMNS])
    if len(table.columns) > _MAX_LISTED_COLUMNS:
        header += ", ..."
    return UserError(f"{table.name} has no {column_name} column. Its header has {header}{hint}")


def build_select_list(column_by_field: Mapping[str, str]) -> str:
    """Return an SQL select list that renames each column to its field."""
    return ", ".join(
        f"{quote_identifier(column)} AS {quote_identifier(field)}"
        for field, column in column_by_field.items()
    )


def validate_rows(
    workspace: Workspace,
    table: InputTable,
    column_by_field: Mapping[str, str],
    select_list: str,
    checks: list[FieldCheck],
) -> None:
    """Raise `UserError` for the first non-empty row of `table` that fails one of `checks`.

    `select_list` must select every field that the predicates use.
    """
    failure_cases = " ".join(
        f"WHEN NOT coalesce({check.predicate}, false) THEN {index}"
        for index, check in enumerate(checks)
    )
    all_values = ", ".join(f"parse_text({quote_identifier(column)})" for column in table.columns)
    checked_values = ", ".join(f"{quote_identifier(check.field)}::VARCHAR" for check in checks)
    first_failure_query = f"""
        FROM (
            SELECT _row_number, CASE {failure_cases} END AS _check_index, [{checked_values}]
            FROM (
                SELECT _row_number, {select_list}
                FROM (SELECT *, row_number() OVER () AS _row_number FROM {table.query})
                WHERE coalesce({all_values}) IS NOT NULL))
        WHERE _check_index IS NOT NULL ORDER BY _row_number LIMIT 1"""
    for row_number, check_index, values in workspace.fetch_rows(first_failure_query):
        check, value = checks[check_index], values[check_index]
        location = table.row_label.format(row_number)
        column = column_by_field.get(check.field, check.field)
        expected = check.expected.replace("{column}", column)
        actual = "an empty value" if value is None else repr(value[:60])
        raise UserError(
            f"{table.name}, {location}, column {column!r}: got {actual}, expected {expected}"
        )
