"""Target probability tables: wide (a column per position) or long (a row per cell)."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from service.domain.errors import UserError
from service.offline.ingest.columns import (
    EXPECTED_INTEGER,
    FieldCheck,
    build_missing_column_error,
    build_select_list,
    match_columns,
    normalize_name,
    resolve_columns,
    validate_rows,
)
from service.offline.ingest.fields import FIELD_ALIASES
from service.offline.ingest.files import TableReader
from service.offline.ingest.tables import InputTable, ReadOptions, TableSource
from service.offline.sql_text import quote_identifier
from service.offline.workspace import Workspace

MAX_CELLS = 2_000_000
_ROUNDING_TOLERANCE = 0.02
_LONG_FORMAT_ALIASES = {
    "position": ("rank",),
    "probability": ("prob", "chance", "propensity", "propensity_score"),
}


class TargetCell(NamedTuple):
    ad_id: str
    size: int
    position: int  # 1-based
    probability: float


def load_target_cells(
    workspace: Workspace, source: TableSource, ad_column: str | None
) -> list[TargetCell]:
    """Load and validate a table. `ad_column`, the log's ad column, is also an alias for `ad`."""
    ad_aliases = (*FIELD_ALIASES["ad"], ad_column or "ad")
    table = TableReader(workspace, ReadOptions(), converts_text=True).open_table(
        source, lambda header: bool(match_columns(header, ["ad", *ad_aliases]))
    )
    position_by_column = {
        column: int(match[1])
        for column in table.columns
        if (match := re.fullmatch(r"position(\d\d?)", normalize_name(column)))
    }
    column_by_field = _resolve_target_columns(table, ad_aliases, position_by_column)
    checks = [_build_field_check(field) for field in column_by_field]
    validate_rows(workspace, table, column_by_field, build_select_list(column_by_field), checks)
    query = _build_cell_query(table, column_by_field, position_by_column)
    rows = workspace.fetch_rows(f"{query} LIMIT {MAX_CELLS + 1}")
    if len(rows) > MAX_CELLS:
        raise UserError(f"{table.name} exceeds the limit of {MAX_CELLS:,} cells")
    positions = {position for _, _, (position, _) in rows}
    offset = int(0 in positions)
    default_size = max(positions, default=0) + offset
    cells = [
        TargetCell(ad_id, default_size if size is None else size, position + offset, probability)
        for ad_id, size, (position, probability) in rows
        if probability
    ]
    validate_target_cells(cells, table.name)
    return cells


def validate_target_cells(cells: list[TargetCell], source_name: str) -> None:
    """Raise `UserError` unless `cells` are the marginals of a distribution over pages."""
    if not cells:
        raise UserError(f"{source_name} has no ad with a positive probability")
    for (ad_id, _, position), count in Counter(cell[:3] for cell in cells).items():
        if count > 1:
            raise UserError(f"{source_name} lists ad {ad_id!r} twice for position {position}")
    total_by_placement: dict[tuple[int, int], float] = defaultdict(float)
    total_by_ad: dict[str, float] = defaultdict(float)
    for cell in cells:
        if cell.position > cell.size:
            raise UserError(
                f"{source_name} has position {cell.position} on a page of size {cell.size}"
            )
        total_by_placement[cell.size, cell.position] += cell.probability
        total_by_ad[cell.ad_id] += cell.probability
    _require_complete_pages(total_by_placement, source_name)
    ad_id = max(total_by_ad, key=total_by_ad.__getitem__)
    if total_by_ad[ad_id] > 1 + _ROUNDING_TOLERANCE:
        raise UserError(f"{source_name} would show ad {ad_id!r} twice on a page")


def _require_complete_pages(
    total_by_placement: dict[tuple[int, int], float], source_name: str
) -> None:
    sizes = sorted({size for size, _ in total_by_placement})
    probability_by_size = {size: total_by_placement[size, 1] for size in sizes}
    if abs((total := sum(probability_by_size.values())) - 1) > _ROUNDING_TOLERANCE:
        scope = ", over all sizes," if len(sizes) > 1 else ""
        raise UserError(
            f"{source_name}: the probabilities at position 1{scope} sum to {total:.4g}, not 1"
        )
    for size, size_probability in probability_by_size.items():
        for position in range(2, size + 1):
            total = total_by_placement[size, position]
            if abs(total - size_probability) > 2 * _ROUNDING_TOLERANCE * size_probability:
                raise UserError(
                    f"{source_name}: the probabilities at position {position} of {size} "
                    f"sum to {total:.4g}, not {size_probability:.4g}"
                )


def _resolve_target_columns(
    table: InputTable, ad_aliases: tuple[str, ...], position_by_column: dict[str, int]
) -> dict[str, str]:
    is_long_format = not position_by_column
    aliases_by_field = {"ad": ad_aliases, "size": FIELD_ALIASES["size"]}
    if is_long_format:
        aliases_by_field |= _LONG_FORMAT_ALIASES
    column_by_field = resolve_columns(table, aliases_by_field, {})
    if "ad" not in column_by_field:
        raise build_missing_column_error(table, "ad")
    if is_long_format and "probability" not in column_by_field:
        if "position" not in column_by_field:
            raise build_missing_column_error(table, "position, position_1 or probability")
        if len(table.columns) > len(column_by_field):
            hint = ". A fixed page has only the columns ad and position"
            raise build_missing_column_error(table, "probability", hint)
    return column_by_field | {column: column for column in position_by_column}


def _build_field_check(field: str) -> FieldCheck:
    value = quote_identifier(field)
    if field == "ad":
        return FieldCheck(field, "parse_text(ad) IS NOT NULL", "an ad id")
    if field in ("size", "position"):
        return FieldCheck(field, f"parse_integer({value}) IS NOT NULL", EXPECTED_INTEGER)
    predicate = f"parse_text({value}) IS NULL OR parse_number({value}) BETWEEN 0 AND 1"
    return FieldCheck(field, predicate, "a probability from 0 to 1")


def _build_cell_query(
    table: InputTable, column_by_field: dict[str, str], position_by_column: dict[str, int]
) -> str:
    """Return a query for rows of (ad, size, (position, probability))."""
    size = "parse_integer(size)" if "size" in column_by_field else "NULL"
    if position_by_column:
        pairs = ", ".join(
            f"({position}, parse_number({quote_identifier(column)}))"
            for column, position in position_by_column.items()
        )
        pair = f"unnest([{pairs}])"
    else:
        position = "parse_integer(position)" if "position" in column_by_field else "1"
        has_probability = "probability" in column_by_field
        probability = "parse_number(probability)" if has_probability else "1.0::DOUBLE"
        pair = f"({position}, {probability})"
    rows = f"SELECT {build_select_list(column_by_field)} FROM {table.query}"
    return f"SELECT ad::VARCHAR, {size}, {pair} FROM ({rows}) WHERE parse_text(ad) IS NOT NULL"
