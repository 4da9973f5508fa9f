"""`--where COLUMN=VALUE`."""

import re
from collections.abc import Sequence

from service.domain.errors import UserError
from service.offline.ingest.columns import find_column
from service.offline.ingest.tables import InputTable
from service.offline.sql_text import quote_identifier, quote_literal


def apply_row_filters(table: InputTable, conditions: Sequence[str]) -> InputTable:
    """Keep the rows that satisfy all `conditions`. Two numbers compare as numbers, else as text."""
    for condition in conditions:
        if not (match := re.fullmatch(r"(.+?)(!=|<=|>=|==?|<|>)(.*)", condition)):
            raise UserError(
                f"--where takes COLUMN=VALUE, or one of != < <= > >= for =, not {condition!r}"
            )
        name, operator, value = (part.strip() for part in match.groups())
        column, literal = quote_identifier(find_column(table, name)), quote_literal(value)
        predicate = f"coalesce(parse_text({column}), '') {operator} {literal}"
        if operator[0] in "<>":
            numeric = f"parse_number({column}) {operator} parse_number({literal})"
            predicate = f"coalesce({numeric}, parse_text({column}) {operator} {literal})"
        elif re.fullmatch(r"-?(0|[1-9]\d*)", value):  # a column of floats holds 3 as 3.0
            predicate = predicate.replace(
                f"parse_text({column})", rf"regexp_replace(parse_text({column}), '\.0+$', '')", 1
            )
        table = table.filter_rows(predicate)._replace(
            row_label="row {} of those that --where keeps"
        )
    return table
