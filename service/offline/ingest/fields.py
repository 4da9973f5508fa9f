"""The fields of an impression log: their names, aliases and validation rules."""

from policy_core.evaluation.limits import MAX_POSITIONS
from service.offline.ingest.columns import EXPECTED_INTEGER, FieldCheck, match_columns
from service.offline.ingest.tables import ReadOptions

FIELD_ALIASES: dict[str, tuple[str, ...]] = {
    "ad": ("ad_id", "item_id"),
    "click": ("clicked", "clicks"),
    "position": (),
    "size": ("depth",),
    "propensity": ("propensity_score",),
    "page_propensity": (),
    "decision_id": (),
    "holdout": (),
    "impressions": ("impr", "imprs", "imps"),
    "value": (),
    "candidates": (),
    "page": (),
}
"""Each field, and the other column names that match it without a `--column` option."""
REQUIRED_FIELDS = ("ad", "click")
EXPLICIT_FIELDS = ("candidates", "page")
"""Fields of an external log that are read only with a `--column` option."""
EXPORT_FIELDS = (
    *("policy", "voided", "layout", "shown_size", "shown_position"),
    *("revision", "min_size", "max_size", "candidates", "exclude", "slot_history"),
)
"""Fields that are read only from an export, which is a table with a `slot_history` column."""
OPTIONAL_EXPORT_FIELDS = ("pinned", "experiment_group")
"""Fields that an export of format 1 lacks, as it lacks those of `ReadOptions.feature_fields`."""
MODEL_FEATURE_FIELDS = ("context", "predicted_ctrs")
"""The fields of an export that only the click model reads."""
CONTEXT_FIELD_PREFIX = "context."
"""The field of a context feature is this prefix and the feature's name."""

_IS_EMPTY_PAGE = "parse_integer(size) = 0"
_IMPRESSION_CHECKS = (
    FieldCheck(
        "click",
        "parse_text(click) IS NOT NULL",
        "0, 1, true or false. If rows without a click value are not ads, drop them with "
        "--where '{column}!='",
    ),
    FieldCheck(
        "click",
        "parse_boolean(click) OR parse_count(click) IS NULL OR parse_count(click) = 0",
        "0 or 1. If this is a table of totals, pass --column impressions=NAME",
    ),
    FieldCheck(
        "click",
        "parse_boolean(click) IS NOT NULL",
        "0, 1, true or false. If a row holds a whole page as delimited lists, pass "
        "--list-separator",
    ),
    FieldCheck(
        "impressions", "parse_count(impressions) = 1", "1, because the log has a decision_id"
    ),
)
_TOTAL_CHECKS = (
    FieldCheck("impressions", "parse_count(impressions) IS NOT NULL", "a count"),
    FieldCheck(
        "click",
        "parse_click_count(click) <= parse_count(impressions)",
        "a count of at most the row's impressions. To drop such rows, use --where",
    ),
)


def is_log_header(columns: list[str], options: ReadOptions) -> bool:
    """Return whether `columns` has a match for every required field."""
    overrides = options.columns
    fields = REQUIRED_FIELDS if options.clicks is None else ("ad",)
    return all(
        match_columns(
            columns, [overrides[field]] if field in overrides else [field, *FIELD_ALIASES[field]]
        )
        for field in (("page",) if overrides.get("page") else fields)
    )


def build_group_checks(group_fields: list[str], has_totals: bool) -> list[FieldCheck]:
    """Return the checks of `group_fields`, in the order in which failures are reported."""
    or_empty_page = f" OR {_IS_EMPTY_PAGE}" if "size" in group_fields else ""
    checks = [
        FieldCheck("size", "parse_integer(size) IS NOT NULL", f"an ad count up to {MAX_POSITIONS}"),
        FieldCheck("ad", f"parse_text(ad) IS NOT NULL{or_empty_page}", "an ad id"),
        FieldCheck(
            "position", f"parse_integer(position) IS NOT NULL{or_empty_page}", EXPECTED_INTEGER
        ),
        *(_TOTAL_CHECKS if has_totals else _IMPRESSION_CHECKS),
        *(
            FieldCheck(field, f"parse_boolean({field}) IS NOT NULL", "0, 1, true or false")
            for field in ("holdout", "voided")
        ),
        *(
            FieldCheck(field, f"parse_number({field}) % 1 = 0", "an integer")
            for field in ("revision", "min_size", "max_size")
        ),
        FieldCheck(
            "value",
            "parse_number(value) BETWEEN 0 AND 1e15 AND NOT "
            r"regexp_full_match(value::VARCHAR, '[1-9]\d{0,2},\d{3}') "
            "OR parse_text(value) IS NULL AND parse_click_count(click) = 0",
            "the value of one click: a number of at least 0, without a thousands separator",
        ),
        FieldCheck(
            "size",
            f"NOT {_IS_EMPTY_PAGE} OR parse_text(ad) IS NULL AND NOT parse_boolean(click)",
            "at least 1, because the row has an ad or a click",
        ),
        FieldCheck(
            "shown_position",
            "parse_text(shown_position) IS NULL OR "
            "parse_integer(shown_position) BETWEEN 1 AND parse_integer(shown_size)",
            "a position from 1 to shown_size",
        ),
    ]
    return [check for check in checks if check.field in group_fields]
