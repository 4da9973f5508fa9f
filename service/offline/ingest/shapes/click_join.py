"""`--clicks FILE --join COLUMN=COLUMN`: click events in a second table."""

from service.domain.errors import UserError
from service.offline.ingest.columns import find_column, match_columns
from service.offline.ingest.fields import FIELD_ALIASES
from service.offline.ingest.files import TableReader
from service.offline.ingest.tables import MappedTable, TableSource
from service.offline.sql_text import quote_identifier


def join_clicks(reader: TableReader, mapped: MappedTable, source: TableSource) -> MappedTable:
    """Derive `click`: whether the row's key is in `source`. Repeated clicks count once."""
    workspace, table = reader.workspace, mapped.table
    name_pairs = _get_key_names(reader, mapped)
    clicks = reader.open_table(
        source, lambda header: all(match_columns(header, [name]) for _, name in name_pairs)
    )
    for column in match_columns(clicks.columns, ["click", *FIELD_ALIASES["click"]]):
        clicks = clicks.filter_rows(f"parse_boolean({quote_identifier(column)}) IS NOT false")
    key = _build_key([find_column(table, name) for name, _ in name_pairs])
    click_key = _build_key([find_column(clicks, name) for _, name in name_pairs])
    workspace.connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE click_keys AS
        SELECT DISTINCT {click_key} AS click_key FROM {clicks.query}
        WHERE list_count(click_key) = {len(name_pairs)}""")
    is_clicked = f"{key} IN (FROM click_keys)"
    [(click_count, matched_count, row_count)] = workspace.fetch_rows(f"""
        SELECT (SELECT count(*) FROM click_keys), count(DISTINCT {key}), count(*)
        FROM {table.query} WHERE {is_clicked}""")
    description = " and ".join(f"{left}={right}" for left, right in name_pairs)
    if row_count > matched_count:
        raise UserError(
            f"{description} does not identify one impression: {matched_count:,} clicks match "
            f"{row_count:,} rows of {table.name}. Add a --join, such as for the ad's column"
        )
    if not matched_count:
        raise UserError(f"no click of {clicks.name} matches {table.name} on {description}")
    if unmatched_count := click_count - matched_count:
        workspace.print_note(f"{clicks.name}: {unmatched_count:,} clicks match no impression")
    return mapped.derive_fields({"click": f"coalesce({is_clicked}, false)"})


def _get_key_names(reader: TableReader, mapped: MappedTable) -> list[tuple[str, str]]:
    """Return the (log column, click column) pairs; by default, the decision id and the ad."""
    if reader.options.join:
        parts = (option.partition("=") for option in reader.options.join)
        return [(left, right or left) for left, _, right in parts]
    if "decision_id" not in mapped.column_by_field:
        raise UserError("--clicks needs --join LOG_COLUMN=CLICK_COLUMN, or a decision_id column")
    return [(mapped.column_by_field[field],) * 2 for field in ("decision_id", "ad")]


def _build_key(columns: list[str]) -> str:
    return f"[{', '.join(f'parse_text({quote_identifier(column)})' for column in columns)}]"
