"""Quoting of values for DuckDB queries, and formatting of DuckDB errors."""

import json


def quote_literal(text: str) -> str:
    """Quote `text` as an SQL string. A bound parameter makes DuckDB import pandas, if installed."""
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_string_list(items: list[str]) -> str:
    return f"from_json({quote_literal(json.dumps(items))}, '[\"VARCHAR\"]')"


def format_duckdb_error(error: Exception) -> str:
    """Return the first line of `error`. The others suggest DuckDB options that the CLI lacks."""
    return str(error).partition("\n")[0][:300].rstrip(". ")
