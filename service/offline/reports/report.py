"""The format-independent report that the text, JSON and HTML renderers share."""

import json
from dataclasses import dataclass
from math import floor, log10
from typing import Any, NamedTuple

from policy_core.numeric.intervals import Interval

INTERVAL_HEADER = "95% interval"
_MAX_DECIMALS = 9


class DotChart(NamedTuple):
    """Labeled estimates with horizontal intervals, one per row."""

    value_label: str
    points: dict[str, Interval]
    logged_value: Interval | None = None
    """The logging policy's value, drawn as a reference line."""
    is_percentage: bool = False


class LineChart(NamedTuple):
    """Series of estimates with intervals, over an integer x axis."""

    x_label: str
    value_label: str
    series: dict[str, dict[int, Interval]]
    logged_value: Interval | None = None
    is_percentage: bool = False
    has_log_x_axis: bool = False


type Chart = DotChart | LineChart


class Section(NamedTuple):
    title: str
    description: str
    table: list[list[str]]
    """The header row followed by the data rows; empty if the section has no table."""
    chart: Chart | None = None


@dataclass(frozen=True)
class OfflineReport:
    title: str
    conclusion: str
    statistics: dict[str, str]
    """Formatted summary statistics, by label."""
    sections: list[Section]
    notes: list[str]
    json_fields: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps(_to_json_value(self.json_fields | {"notes": self.notes}), allow_nan=False)


def format_interval(interval: Interval, unit: str = "") -> list[str]:
    """Return `[value, "low to high"]`, formatted with the same number of decimals."""
    value, low, high = (number * (100 if unit == "%" else 1) for number in interval)
    exponent = floor(log10(abs(value) or abs(high) or 1))
    decimals = min(max(3 - (unit == "%") - exponent, 0), _MAX_DECIMALS)
    value_text, low_text, high_text = (
        f"{number:,.{decimals}f}{unit}" for number in (value, low, high)
    )
    return [value_text, f"{low_text} to {high_text}"]


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, which could control the terminal or corrupt a chart."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _to_json_value(value: Any) -> Any:
    """Round floats to 10 significant digits: the rest depend on the parallel summation order."""
    if isinstance(value, Interval):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_json_value(item) for item in value]
    return float(f"{value:.10g}") if isinstance(value, float) else value
