"""A table with one impression per row, and the SQL that selects, validates and parses it."""

from dataclasses import dataclass
from typing import Literal

from policy_core.evaluation.limits import BUCKET_COUNT, MAX_POSITIONS
from service.offline.ingest.columns import FORMULA_PREFIX_PATTERN, FieldCheck, build_select_list
from service.offline.ingest.fields import CONTEXT_FIELD_PREFIX, REQUIRED_FIELDS, build_group_checks
from service.offline.ingest.tables import InputTable
from service.offline.sql_text import quote_identifier, quote_literal

type LogView = Literal["cell", "page", "shown"]
"""The unit of aggregation: served cells, served pages, or cells as the client showed them."""

_HIGH_CARDINALITY_FIELDS = ("propensity", "page_propensity", "decision_id")
_PROPENSITY_FIELD_BY_VIEW = {"cell": "propensity", "page": "page_propensity"}
_REQUEST_JSON_FIELDS = ("candidates", "exclude", "context", "pinned", "bids", "predicted_ctrs")
_SHOWN_VIEW_EXPRESSIONS = {
    "position": "parse_integer(shown_position)",
    "size": """if(parse_boolean(voided), parse_integer(size),
        coalesce(parse_integer(shown_size), 0))""",
}


@dataclass(frozen=True)
class ImpressionTable:
    table: InputTable
    column_by_field: dict[str, str]
    view: LogView
    is_size_fixed: bool = False
    """Each request fixed its page's size, so propensities are conditional on the size."""
    ranks_positions: bool = False
    """A row's position is its rank within its `decision_id`."""

    def has_field(self, field: str) -> bool:
        return field in self.column_by_field

    @property
    def propensity_field(self) -> str | None:
        """The field of the importance weights, if the view uses one and the table has it."""
        field = _PROPENSITY_FIELD_BY_VIEW.get(self.view)
        return field if field in self.column_by_field else None

    @property
    def is_export(self) -> bool:
        return self.has_field("slot_history")

    @property
    def has_totals(self) -> bool:
        """Whether `impressions` and `click` are counts."""
        return self.has_field("impressions") and not self.has_field("decision_id")

    @property
    def is_size_inferred(self) -> bool:
        """Whether a page's size is the row count of its `decision_id`."""
        return not self.has_field("size") and self.has_field("decision_id")

    @property
    def group_fields(self) -> list[str]:
        """The low-cardinality fields. Rows are grouped by their raw values before parsing."""
        fields = [field for field in self.column_by_field if field not in _HIGH_CARDINALITY_FIELDS]
        return [*fields, "size"] if self.is_size_inferred else fields

    @property
    def raw_select_list(self) -> str:
        """The SQL that selects each field's unparsed value from `table`."""
        columns = dict(self.column_by_field)
        if not self.is_size_inferred:
            return build_select_list(columns)
        id_column, rank = quote_identifier(columns["decision_id"]), ""
        if self.ranks_positions:
            label = f"parse_integer({quote_identifier(columns.pop('position'))})"
            rank = f", dense_rank() OVER (PARTITION BY {id_column} ORDER BY {label}) AS position"
        select_list = build_select_list(columns) + rank
        row_count = f"count(*) OVER (PARTITION BY {id_column})"
        return f"{select_list}, CASE WHEN {id_column} IS NOT NULL THEN {row_count} END AS size"

    @property
    def row_query(self) -> str:
        """The raw fields of each row, with its `inverse_propensity` and `bucket`."""
        field = self.propensity_field
        inverse_propensity = f"1 / parse_number({field})" if field else "1.0::DOUBLE"
        bucket = "0"
        if self.has_field("decision_id"):
            hash_bucket = f"hash(decision_id::VARCHAR) % {BUCKET_COUNT}"
            bucket = f"CASE WHEN decision_id IS NOT NULL THEN {hash_bucket} END"
        return f"""(
            SELECT *, {inverse_propensity} AS inverse_propensity, ({bucket})::TINYINT AS bucket
            FROM (SELECT {self.raw_select_list} FROM {self.table.query}))"""

    @property
    def parsed_select_list(self) -> str:
        """The SQL that parses the fields of `row_query`, or of its groups, for the estimators."""
        expressions = {
            "ad": self._build_id_expression("ad"),
            "click": "parse_boolean(click)",
            "position": "parse_integer(position)" if self.has_field("position") else "1",
            "size": "parse_integer(size)" if "size" in self.group_fields else "-1",
            "is_uniform": "parse_boolean(holdout)" if self.has_field("holdout") else "false",
            "voided": "false",
            "layout": "NULL::VARCHAR",
            "request": self._build_request_expression(),
            "click_value": "parse_number(value)" if self.has_field("value") else "NULL::DOUBLE",
        }
        if self.has_totals:
            expressions["click"] = "is_clicked"
        if self.is_export:
            expressions["is_uniform"] += " OR policy = 'uniform'"
            expressions["voided"] = "parse_boolean(voided)"
            expressions["layout"] = self._build_id_expression("layout")
            if self.view == "shown":
                expressions |= _SHOWN_VIEW_EXPRESSIONS
        return ", ".join(f"{sql} AS {name}" for name, sql in expressions.items()) + ", bucket"

    @property
    def group_checks(self) -> list[FieldCheck]:
        checks = build_group_checks(self.group_fields, self.has_totals)
        return [self._add_column_hint(check) for check in checks]

    @property
    def row_checks(self) -> list[FieldCheck]:
        """All checks. They are slow, so they run only to locate a row after a group fails."""
        checks = []
        if self.has_field("decision_id"):
            checks.append(FieldCheck("decision_id", "decision_id IS NOT NULL", "a decision id"))
        if field := self.propensity_field:
            predicate = f"parse_number({field}) BETWEEN 1e-100 AND 1"
            checks.append(FieldCheck(field, predicate, "a probability above 0 and at most 1"))
        return [*map(self._add_column_hint, checks), *self.group_checks]

    def _add_column_hint(self, check: FieldCheck) -> FieldCheck:
        if check.field in REQUIRED_FIELDS or self.is_export:
            return check
        field = check.field if self.has_field(check.field) else "decision_id"
        hint = f". To ignore the column, pass --column {field}="
        return check._replace(expected=check.expected + hint)

    def _build_request_expression(self) -> str:
        """Encode a row's request as a `LoggedRequest`. That of an external log has revision 0."""
        if self.is_export:
            return self._build_export_request_expression()
        context = ", ".join(
            f"{quote_literal(field.removeprefix(CONTEXT_FIELD_PREFIX))}, "
            f"parse_text({quote_identifier(field)})"
            for field in self.column_by_field
            if field.startswith(CONTEXT_FIELD_PREFIX)
        )
        is_size_fixed = self.is_size_fixed and "size" in self.group_fields
        if not (is_size_fixed or self.has_field("candidates") or context):
            return "NULL::VARCHAR"
        sizes = ["parse_integer(size)"] * 2 if is_size_fixed else ["0", str(MAX_POSITIONS)]
        candidates = "NULL"
        if self.has_field("candidates"):
            candidates = "list_sort(nullif(parse_list(candidates), []))"
        items = ["0", *sizes, candidates, "NULL", f"json_object({context})"]
        return f"json_array({', '.join(items)})::VARCHAR"

    def _build_export_request_expression(self) -> str:
        items = [f"parse_number({field})::BIGINT" for field in ("revision", "min_size", "max_size")]
        for field in _REQUEST_JSON_FIELDS:
            text = f"parse_text({quote_identifier(field)})" if self.has_field(field) else "NULL"
            items.append(f"coalesce({text}, 'null')")
        if self.has_field("experiment_group"):
            items.append("experiment_group::VARCHAR IS NOT DISTINCT FROM 'control'")
        return f"'[' || concat_ws(',', {', '.join(items)}) || ']'"

    def _build_id_expression(self, field: str) -> str:
        """Keep an export's ids exact, except for formula escaping; trim the ids of other logs."""
        if not self.is_export:
            return f"parse_text({field})"
        if not self.table.is_delimited:
            return f"{field}::VARCHAR"
        pattern = quote_literal(f"^'({FORMULA_PREFIX_PATTERN})")
        return f"regexp_replace({field}, {pattern}, '\\1')"
