"""Recognition of a table's shape, and the mapping of its columns to fields."""

from functools import partial

from service.domain.errors import UserError
from service.offline.ingest.columns import (
    build_missing_column_error,
    find_column,
    match_columns,
    resolve_columns,
)
from service.offline.ingest.fields import (
    CONTEXT_FIELD_PREFIX,
    EXPLICIT_FIELDS,
    EXPORT_FIELDS,
    FIELD_ALIASES,
    OPTIONAL_EXPORT_FIELDS,
    is_log_header,
)
from service.offline.ingest.files import TableReader
from service.offline.ingest.shapes import decision_service, page_rows, totals
from service.offline.ingest.shapes.click_join import join_clicks
from service.offline.ingest.shapes.row_filter import apply_row_filters
from service.offline.ingest.tables import InputTable, MappedTable, ReadOptions, SampleValues


def map_table(reader: TableReader, table: InputTable, is_revenue: bool) -> MappedTable:
    """Return `table` with one impression or one total per row, and the column of each field."""
    options = reader.options
    table = apply_row_filters(table, options.where)
    if match_columns(table.columns, ["slot_history"]):
        return _map_export(table, options, is_revenue)
    table, columns = _map_external_log(reader, table, is_revenue)
    present = {
        name: name for name in options.optional_context if match_columns(table.columns, [name])
    }
    context_columns = {
        CONTEXT_FIELD_PREFIX + feature: find_column(table, column)
        for feature, column in (present | dict(options.context)).items()
    }
    return MappedTable(table, columns | context_columns)


def _map_external_log(reader: TableReader, table: InputTable, is_revenue: bool) -> MappedTable:
    workspace, options = reader.workspace, reader.options
    if decision_service.is_event_log(table):
        events = decision_service.convert_events(workspace, table)
        return page_rows.unnest_pages(workspace, events, {}, None)
    sample = table.fetch_sample(workspace)
    is_header = partial(is_log_header, options=options)
    if not is_header(table.columns) and (
        list_table := page_rows.parse_object_lists(table, sample, is_header)
    ):
        table, sample = list_table, list_table.fetch_sample(workspace)
    aliases = {
        field: names
        for field, names in FIELD_ALIASES.items()
        if (field not in EXPLICIT_FIELDS or field in options.columns)
        and (field != "value" or is_revenue)
    }
    if options.columns.get("page"):
        del aliases["ad"], aliases["click"], aliases["impressions"]
    mapped = MappedTable(table, resolve_columns(table, aliases, options.columns))
    if not is_header(table.columns):
        raise _explain_missing_field(mapped, sample)
    if page_rows.has_page_rows(mapped, sample, options.list_separator):
        mapped = page_rows.unnest_pages(workspace, mapped, sample, options.list_separator)
    elif options.clicks is None:
        mapped = _map_totals(reader, mapped, sample)
    return mapped if options.clicks is None else join_clicks(reader, mapped, options.clicks)


def _map_export(table: InputTable, options: ReadOptions, is_revenue: bool) -> MappedTable:
    aliases = {
        field: names
        for field, names in FIELD_ALIASES.items()
        if field not in (*EXPLICIT_FIELDS, "impressions") and (field != "value" or is_revenue)
    }
    fields = [*EXPORT_FIELDS, *OPTIONAL_EXPORT_FIELDS, *options.feature_fields]
    fields += ["context"] if options.context else []
    columns = resolve_columns(table, aliases | dict.fromkeys(fields, ()), options.columns)
    for field in ("ad", "click", "size", "position", *EXPORT_FIELDS):
        if field not in columns:
            raise build_missing_column_error(table, field)
    return MappedTable(table, columns)


def _map_totals(reader: TableReader, mapped: MappedTable, sample: SampleValues) -> MappedTable:
    if "impressions" not in {*mapped.column_by_field, *reader.options.columns}:
        if column := totals.find_sibling_count_column(mapped):
            mapped = mapped._replace(
                column_by_field=mapped.column_by_field | {"impressions": column}
            )
        else:
            totals.reject_unmapped_totals(reader.workspace, mapped, sample)
    if "impressions" not in mapped.column_by_field:
        return mapped
    return totals.drop_summary_rows(reader.workspace, mapped)


def _explain_missing_field(mapped: MappedTable, sample: SampleValues) -> UserError:
    table = mapped.table
    has_data_in_header = table.is_delimited and any(
        column.replace(".", "", 1).isdecimal() for column in table.columns
    )
    for index, (column, values) in enumerate(sample.items()):
        if page := next(filter(page_rows.LABELED_PAGE_PATTERN.fullmatch, values), None):
            cause, option = "", f"--column 'page={column}'"
            if has_data_in_header:
                names = ",".join("page" if i == index else "" for i in range(len(sample)))
                cause, option = " has no header row, and", f"--header {names} --column page=page"
            return UserError(
                f"{table.name}{cause} holds a whole page in each row, as in {page[:40]!r}. "
                f"Pass {option}"
            )
    if has_data_in_header:
        return UserError(
            f"{table.name} has no header row: its first row is {table.columns[:12]}. "
            "Name its columns in order with --header, as in --header ad,position,click"
        )
    if len(table.columns) == 1 and table.is_delimited:
        return UserError(
            f"{table.name} is not a table: its first line is {table.columns[0][:60]!r}. The "
            "delimiter must be a comma, semicolon, tab or |. For another format, pass --format"
        )
    field = "click" if "ad" in mapped.column_by_field else "ad"
    hint = f". Specify it with --column {field}=NAME"
    if field == "click":
        hint += ", or, if the clicks are in a second file, pass --clicks FILE --join COLUMN=COLUMN"
    if nested_columns := [
        name for name, values in sample.items() if values and values[0][:1] in "[{"
    ]:
        hint += f". The columns {nested_columns} are nested; a row may hold a whole page as lists"
    return build_missing_column_error(table, field, hint)
