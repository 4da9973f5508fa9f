"""Tables of totals, in which a row counts many impressions, and their summary rows."""

import re

from service.domain.errors import UserError
from service.offline.ingest.columns import match_columns, normalize_name
from service.offline.ingest.tables import MappedTable, SampleValues
from service.offline.sql_text import quote_identifier, quote_literal
from service.offline.workspace import Workspace

_COUNT_NAME_PATTERN = re.compile(r"impr|imps|views|shown|served|displays|einblendung|表示回数")
_NON_COUNT_NAME_PATTERN = re.compile(r"(id|key|at|ts|ms)$|time|date|index|pos|rank|size")
_COUNT_PATTERN = re.compile(r"\d+([,.' \u00a0\u202f]\d{3})*(\.0)?")
_DATE_PATTERN = re.compile(r"\d{1,4}[-/.]\d\d?([-/.]\d{1,4})?( 00:00:00)?|20\d{6}|\w+ \d\d?, \d{4}")
_SUMMARY_LABEL_PATTERN = r"(?i)((grand|report|sub) ?)?totals?( ?[:(-].*| of .*)?"


def find_sibling_count_column(mapped: MappedTable) -> str | None:
    """Return the column named like the click column, as X_IMPRESSIONS for X_CLICKS."""
    name = normalize_name(mapped.column_by_field["click"])
    sibling_names = [name.replace("clicks", "impressions")] if "clicks" in name else []
    return next(iter(match_columns(mapped.table.columns, sibling_names)), None)


def reject_unmapped_totals(workspace: Workspace, mapped: MappedTable, sample: SampleValues) -> None:
    """Raise `UserError` if a column without a field probably counts impressions.

    The evidence is the column's name, or that each ad has exactly one row per date.
    """
    table, mapped_columns = mapped.table, set(mapped.column_by_field.values())
    has_event_fields = bool({"decision_id", "propensity"} & mapped.column_by_field.keys())
    unmapped = {name: values for name, values in sample.items() if name not in mapped_columns}
    date_columns = _select_columns(unmapped, _DATE_PATTERN)
    count_columns = [
        column
        for column in _select_columns(unmapped, _COUNT_PATTERN)
        if column not in date_columns and not _NON_COUNT_NAME_PATTERN.search(normalize_name(column))
    ]
    suspects = match_columns(list(unmapped), ["impression"])
    if not has_event_fields:
        suspects += [name for name in count_columns if _COUNT_NAME_PATTERN.search(name.casefold())]
        if (
            count_columns
            and not suspects
            and _has_one_row_per_date(workspace, mapped, date_columns)
        ):
            suspects = count_columns
    for column in suspects:
        name = quote_identifier(column)
        query = f"SELECT {name}::VARCHAR FROM {table.query} WHERE parse_count({name}) > 1 LIMIT 1"
        for (value,) in workspace.fetch_rows(query):
            raise UserError(
                f"{table.name} appears to be a table of totals, in which a row sums many "
                f"impressions: column {column!r} has the value {value!r}. If it counts them, pass "
                f"--column 'impressions={column}'; otherwise pass --column impressions="
            )


def drop_summary_rows(workspace: Workspace, mapped: MappedTable) -> MappedTable:
    """Drop the footer, and the rows that a label such as `Total:` marks as sums of others."""
    ad, impressions, clicks = map(mapped.quote_field, ("ad", "impressions", "click"))
    pattern = quote_literal(_SUMMARY_LABEL_PATTERN)
    has_no_ad = f"coalesce(parse_text({ad}), '-') IN ('-', '--', '---')"
    cells = ", ".join(f"parse_text({quote_identifier(name)})" for name in mapped.table.columns)
    labels = f"if({has_no_ad}, [{cells}], [parse_text({ad})])"
    count = f"parse_count({impressions})"
    table = mapped.table.filter_rows(f"""
        {count} = 1 OR (coalesce(parse_text({impressions}), parse_text({clicks})) IS NOT NULL
            AND NOT list_contains([regexp_full_match(x, {pattern}) FOR x IN {labels}], true))""")
    is_unlabeled = f"{has_no_ad} AND coalesce({count} > 1, false)"
    [(unlabeled_count, is_total)] = workspace.fetch_rows(f"""
        SELECT count(*) FILTER ({is_unlabeled}),
            2 * sum({count}) FILTER ({is_unlabeled}) >= sum({count}) FROM {table.query}""")
    if unlabeled_count > 1 or is_total is False:
        raise UserError(
            f"{table.name} has {unlabeled_count:,} rows with impressions but no ad, which are not "
            "the table's total. Fill in their ads, or drop them with --where"
        )
    return mapped._replace(table=table.filter_rows(f"NOT ({is_unlabeled})"))


def drop_grand_total(workspace: Workspace) -> list[str]:
    """Delete from `raw_groups` a total with any other label, and return a note if there is one.

    Its counts are the sums of three or more other rows, or of rows whose ids are all numbers.
    """
    labels = workspace.fetch_rows("""
        DELETE FROM raw_groups WHERE rowid IN (
            SELECT rowid FROM raw_groups
            QUALIFY row_count = 1 AND count(*) OVER (PARTITION BY ad) = 1
                AND 2 * parse_count(impressions) = sum(row_count * parse_count(impressions)) OVER ()
                AND 2 * parse_click_count(click) = sum(row_count * parse_click_count(click)) OVER ()
                AND parse_number(ad) IS NULL
                AND (sum(row_count) OVER () > 3
                    OR count(parse_number(ad)) OVER () = count(*) OVER () - 1))
        RETURNING ad""")
    return [f"The row {label!r} is the sum of the others, so it is no ad." for (label,) in labels]


def _select_columns(sample: SampleValues, pattern: re.Pattern[str]) -> list[str]:
    """Return the columns in which most values match `pattern`; a summary row's may not."""
    return [
        column
        for column, values in sample.items()
        if 2 * sum(bool(pattern.fullmatch(value.strip())) for value in values) > len(values)
    ]


def _has_one_row_per_date(workspace: Workspace, mapped: MappedTable, dates: list[str]) -> bool:
    if not dates:
        return False
    fields = [field for field in ("ad", "size", "position") if field in mapped.column_by_field]
    key = ", ".join([*map(mapped.quote_field, fields), *map(quote_identifier, dates)])
    [(is_unique,)] = workspace.fetch_rows(f"""
        SELECT count(*) = count(DISTINCT ({key}))
            AND count(*) >= 2 * count(DISTINCT {mapped.quote_field("ad")})
        FROM (FROM {mapped.table.query} LIMIT 100000)""")
    return bool(is_unique)
