"""The single pass over a log: group rows by raw value, then validate and parse the groups.

It creates the table `raw_groups` and the view `parsed_groups` in the workspace.
"""

from contextlib import suppress
from dataclasses import replace

import duckdb

from service.domain.errors import UserError
from service.offline.ingest.columns import FieldCheck, validate_rows
from service.offline.ingest.impressions import ImpressionTable
from service.offline.ingest.shapes.totals import drop_grand_total
from service.offline.sql_text import quote_identifier
from service.offline.workspace import Workspace

ROW_AGGREGATES = {
    "row_count": "count(*)",
    "inverse_propensity_sum": "sum(inverse_propensity)",
    "inverse_propensity_square_sum": "sum(inverse_propensity * inverse_propensity)",
    "min_inverse_propensity": "min(inverse_propensity)",
    "max_inverse_propensity": "max(inverse_propensity)",
}
ROW_AGGREGATES_SQL = ", ".join(f"{sql} AS {name}" for name, sql in ROW_AGGREGATES.items())
_AGGREGATES_ARE_VALID = """bucket IS NOT NULL AND propensity_count = row_count
    AND min_inverse_propensity >= 1 AND max_inverse_propensity <= 1e100"""
# Each group of totals becomes a group of clicked impressions and a group of the others.
_SPLIT_TOTALS = """(
    SELECT * REPLACE (
        row_count * weight AS row_count,
        inverse_propensity_sum * weight AS inverse_propensity_sum,
        inverse_propensity_square_sum * weight AS inverse_propensity_square_sum)
    FROM (
        SELECT *, unnest([true, false]) AS is_clicked, unnest([
            parse_click_count(click), parse_count(impressions) - parse_click_count(click)
        ]) AS weight FROM raw_groups)
    WHERE weight > 0)"""


def scan_impressions(workspace: Workspace, impressions: ImpressionTable) -> list[str]:
    """Create `parsed_groups`, and return notes. Raise `UserError` for an invalid, non-empty row."""
    _group_rows(workspace, impressions)
    table_name = impressions.table.name
    predicates = [f"({check.predicate})" for check in impressions.group_checks]
    is_valid = " AND ".join([_AGGREGATES_ARE_VALID, *predicates])
    invalid_groups = f"FROM raw_groups WHERE NOT coalesce({is_valid}, false)"
    [(invalid_row_count,)] = workspace.fetch_rows(f"SELECT sum(row_count) {invalid_groups}")
    if invalid_row_count:
        validate_each_row(workspace, impressions, impressions.row_checks)
        # Validation did not raise, so all the invalid rows are empty.
        workspace.print_note(f"{table_name}: skipped {invalid_row_count:,} empty rows")
        workspace.connection.execute(f"DELETE {invalid_groups}")
    if not workspace.fetch_rows("FROM raw_groups LIMIT 1"):
        raise UserError(f"{table_name} has no rows")
    notes = drop_grand_total(workspace) if impressions.has_totals else []
    groups = _SPLIT_TOTALS if impressions.has_totals else "raw_groups"
    workspace.connection.execute(f"""
        CREATE OR REPLACE TEMP VIEW parsed_groups AS
        SELECT {impressions.parsed_select_list}, {", ".join(ROW_AGGREGATES)} FROM {groups}""")
    return notes


def _group_rows(workspace: Workspace, impressions: ImpressionTable) -> None:
    if impressions.propensity_field and impressions.table.is_delimited:
        # Parsing in the CSV reader is 20% faster than parse_number, but it raises on a decimal
        # comma or an invalid value.
        column = impressions.column_by_field[impressions.propensity_field]
        typed_table = impressions.table.cast_column_to_double(column)
        with suppress(duckdb.ConversionException):
            _create_raw_groups(workspace, replace(impressions, table=typed_table))
            return
    _create_raw_groups(workspace, impressions)


def _create_raw_groups(workspace: Workspace, impressions: ImpressionTable) -> None:
    group_fields = ", ".join(map(quote_identifier, impressions.group_fields))
    workspace.connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE raw_groups AS
        SELECT {group_fields}, bucket, {ROW_AGGREGATES_SQL},
            count(inverse_propensity) AS propensity_count
        FROM {impressions.row_query} GROUP BY ALL""")


def validate_each_row(
    workspace: Workspace, impressions: ImpressionTable, checks: list[FieldCheck]
) -> None:
    table = impressions.table
    workspace.start_step(f"validating the rows of {table.name}")
    validate_rows(
        workspace, table, impressions.column_by_field, impressions.raw_select_list, checks
    )
