"""Tables with one page per row: parallel lists, a list of objects, or `ID-CLICK` tokens."""

import json
import re
from contextlib import suppress

from service.domain.errors import UserError
from service.offline.ingest.tables import HeaderPredicate, InputTable, MappedTable, SampleValues
from service.offline.sql_text import quote_identifier, quote_literal
from service.offline.workspace import Workspace

LABELED_PAGE_PATTERN = re.compile(r"\S+-[01]( \S+-[01])+")
"""A page such as `N10-1 N11-0`, as in the MIND data set."""
_PER_AD_FIELDS = ("position", "propensity", "value")
_INDEX = '"index on page"'


def parse_object_lists(
    table: InputTable, sample: SampleValues, is_header: HeaderPredicate
) -> InputTable | None:
    """If a column lists one object per ad, return `table` with a list column for each key."""
    for column, values in sample.items():
        with suppress(ValueError, TypeError, AttributeError):
            items = [item for value in values for item in json.loads(value)]
            keys = list(dict.fromkeys(key for item in items for key in dict(item.items())))
            if keys and is_header([*keys, *table.columns]):
                objects = f"""from_json(format_value({quote_identifier(column)}), '["JSON"]')"""
                return table.add_columns(
                    {key: f"[x ->> {quote_literal(key)} FOR x IN {objects}]" for key in keys}
                )
    return None


def has_page_rows(mapped: MappedTable, sample: SampleValues, separator: str | None) -> bool:
    """Return whether the ad column holds lists. An id in brackets, as `[sale]`, is not a list."""
    columns = mapped.column_by_field
    if separator or "page" in columns:
        return True
    ad_values = sample.get(columns.get("ad", ""), [])
    return _are_lists(ad_values) and (
        _are_lists(sample.get(columns.get("click", ""), []))
        or all(re.match(r"""\[\s*(["'\]]|\d+\s*[,\]])""", value) for value in ad_values)
    )


def unnest_pages(
    workspace: Workspace, mapped: MappedTable, sample: SampleValues, separator: str | None
) -> MappedTable:
    """Return one row per impression. An empty list is a page of size 0; an empty row is skipped."""
    cells = ", ".join(f"parse_text({quote_identifier(name)})" for name in mapped.table.columns)
    mapped = mapped._replace(table=mapped.table.filter_rows(f"coalesce({cells}) IS NOT NULL"))
    list_fields = [
        field
        for field in _PER_AD_FIELDS
        if (values := sample.get(mapped.column_by_field.get(field, "")))
        and (_are_lists(values) or (separator and any(separator in value for value in values)))
    ]
    if "page" in mapped.column_by_field:
        tokens = _build_list_expression(mapped.quote_field("page"), separator or " ")
        lists = {
            "ad": f"[regexp_replace(x, '-[^-]*$', '') FOR x IN {tokens}]",
            "click": f"[regexp_extract(x, '[^-]*$') FOR x IN {tokens}]",
        }
    else:
        lists = {
            field: _build_list_expression(mapped.quote_field(field), separator)
            for field in ("ad", "click", *list_fields)
            if field in mapped.column_by_field
        }
    mapped = mapped.derive_fields(lists)
    ads = mapped.quote_field("ad")
    elements = {field: f"{mapped.quote_field(field)}[{_INDEX}]" for field in lists}
    if "click" in lists:
        elements["click"] = f"{_INDEX} > 0 AND {_build_click_expression(workspace, mapped)}"
    if "position" not in elements:
        elements["position"] = f"nullif({_INDEX}, 0)"
    if "decision_id" not in mapped.column_by_field:
        mapped = mapped.derive_fields({"decision_id": "row_number() OVER ()"})
    indices = f"unnest(generate_series(least(len({ads}), 1), len({ads})))"
    table = mapped.table.add_columns({_INDEX.strip('"'): indices})
    columns = {name: column for name, column in mapped.column_by_field.items() if name != "page"}
    unnested = MappedTable(table._replace(row_label="impression {}"), columns)
    return unnested.derive_fields(elements | {"size": f"len({ads})"})


def _are_lists(values: list[str]) -> bool:
    return bool(values) and all(value[:1] + value[-1:] == "[]" for value in values)


def _build_list_expression(column: str, separator: str | None) -> str:
    if separator is None:
        return f"parse_list({column})"
    text = f"parse_text(trim({column}::VARCHAR, '[]'))"
    return f"coalesce([trim(x) FOR x IN string_split({text}, {quote_literal(separator)})], [])"


def _build_click_expression(workspace: Workspace, mapped: MappedTable) -> str:
    """The click list holds either one flag per ad in every row, or the ids of the clicked ads."""
    ads, clicks = mapped.quote_field("ad"), mapped.quote_field("click")
    flag_count = f"list_count([parse_boolean(x) FOR x IN {clicks}])"
    are_flags = f"len({clicks}) = len({ads}) AND {flag_count} = len({ads})"
    [(non_flags, non_ids)] = workspace.fetch_rows(f"""
        SELECT first([{clicks}, {ads}]) FILTER (NOT ({are_flags})),
            first([{clicks}, {ads}]) FILTER (NOT list_has_all({ads}, {clicks}))
        FROM {mapped.table.query}""")
    if non_flags is None:
        return f"parse_boolean({clicks}[{_INDEX}])"
    if non_ids is None:
        return f"list_contains({clicks}, {ads}[{_INDEX}])"
    raise UserError(
        f"{mapped.table.name}: a row holds a whole page, so its clicks must be one flag per ad "
        f"(got {non_flags[0]} for the ads {non_flags[1]}) or the ids of the clicked ads "
        f"(got {non_ids[0]} for the ads {non_ids[1]})"
    )
