"""The position labels of a scanned log, which may start at 0 or 1 and may have gaps."""

from collections import Counter

from service.domain.errors import UserError
from service.offline.ingest.columns import FieldCheck
from service.offline.ingest.impressions import ImpressionTable
from service.offline.ingest.scan import validate_each_row
from service.offline.workspace import Workspace


def infer_position_labels(workspace: Workspace, impressions: ImpressionTable) -> list[int] | None:
    """Return the label of each position, ascending, or None if pages need their own numbering."""
    placements = workspace.fetch_rows("""
        SELECT position, size, sum(row_count) FROM parsed_groups
        WHERE size <> 0 AND position IS NOT NULL GROUP BY ALL""")
    labels = sorted({position for position, _, _ in placements})
    if "size" not in impressions.group_fields:
        return labels
    max_size = max((size for _, size, _ in placements), default=1)
    zero_based_count = sum(count for position, _, count in placements if position == 0)
    one_based_count = sum(count for position, size, count in placements if position == size)
    base = int(zero_based_count <= one_based_count)
    if all(0 <= position - base < size for position, size, _ in placements):
        labels = list(range(base, base + max_size))
    elif len(labels) != max_size or any(
        labels.index(label) >= size for label, size, _ in placements
    ):
        if impressions.is_size_inferred:
            return None
        predicate = (
            "parse_integer(size) = 0 OR "
            f"parse_integer(position) - {base} + 1 BETWEEN 1 AND parse_integer(size)"
        )
        expected = (
            f"a {base}-based position within the page size. To number the rows of each "
            "decision_id in the order of their positions, pass --column size="
        )
        validate_each_row(workspace, impressions, [FieldCheck("position", predicate, expected)])
    if impressions.is_size_inferred and impressions.has_field("position"):
        _require_unique_positions(workspace, impressions, placements)
    return labels


def _require_unique_positions(
    workspace: Workspace, impressions: ImpressionTable, placements: list[tuple[int, int, int]]
) -> None:
    """Reject duplicate rows, as from a join with click events: they inflate the inferred size."""
    row_count_by_size: Counter[int] = Counter()
    for _, size, row_count in placements:
        row_count_by_size[size] += row_count
    if all(row_count * size == row_count_by_size[size] for _, size, row_count in placements):
        return
    [(decision_id, position)] = workspace.fetch_rows(f"""
        SELECT decision_id, parse_integer(position) FROM {impressions.row_query}
        WHERE size IS NOT NULL GROUP BY ALL HAVING count(*) > 1 ORDER BY 1 LIMIT 1""")
    raise UserError(
        f"{impressions.table.name}: decision {decision_id!r} has several rows at position "
        f"{position}. Keep one row per impression or, if decision_id does not identify one page, "
        "pass --column decision_id="
    )
