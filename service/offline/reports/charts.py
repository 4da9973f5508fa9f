"""Rendering of a report's charts with matplotlib."""

import io
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from service.offline.export import write_atomically
from service.offline.reports.report import Chart, DotChart, LineChart, escape_control_characters

_COLORS = ["#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#a16207", "#475569"]
_REFERENCE_COLOR = "#64748b"
_REFERENCE_LINE: dict[str, Any] = {
    "color": _REFERENCE_COLOR,
    "linestyle": "--",
    "label": "logging policy",
}
_MAX_ERROR_BAR_POINTS = 15
"""A longer series is drawn with an interval band instead of error bars."""
_MAX_LABEL_LENGTH = 40
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the browser renders the text, so every Unicode script works
    "svg.hashsalt": "sortucb",
    "font.size": 10,
    "axes.prop_cycle": cycler(color=_COLORS),
    "axes.axisbelow": True,
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), "#cbd5e1"),
    **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), "#334155"),
    "grid.color": "#eef2f6",
}
_EMPTY_SVG_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def render_inline_svg(chart: Chart) -> str:
    """Return the `<svg>` element without the XML prolog, for embedding in HTML."""
    document = _render_chart(chart, "svg").decode()
    return document[document.index("<svg") :]


def save_chart(chart: Chart, path: Path) -> None:
    """Write `chart` in the image format that the suffix of `path` specifies."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(_render_chart(chart, path.suffix[1:].lower()))


def _render_chart(chart: Chart, image_format: str) -> bytes:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        height = 1 + 0.4 * len(chart.points) if isinstance(chart, DotChart) else 3.8
        figure, buffer = Figure(figsize=(8.4, height), layout="constrained"), io.BytesIO()
        axes = figure.subplots()
        if isinstance(chart, DotChart):
            _draw_dot_chart(axes, chart)
        else:
            _draw_line_chart(axes, chart)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper left", ncols=5)
        metadata = _EMPTY_SVG_METADATA if image_format == "svg" else None
        figure.savefig(buffer, format=image_format, dpi=130, metadata=metadata)
    return buffer.getvalue()


def _draw_dot_chart(axes: Axes, chart: DotChart) -> None:
    value, low, high = np.array(list(chart.points.values())).T
    rows = np.arange(len(value))
    axes.hlines(rows, low, high, color=_COLORS[0], linewidth=5, alpha=0.3, capstyle="round")
    axes.plot(value, rows, "o")
    if chart.logged_value:
        axes.axvspan(*chart.logged_value[1:], color=_REFERENCE_COLOR, alpha=0.12, linewidth=0)
        axes.axvline(chart.logged_value.value, **_REFERENCE_LINE)
    labels = [escape_control_characters(label)[:_MAX_LABEL_LENGTH] for label in chart.points]
    axes.set_yticks(rows, labels)
    axes.set(xlabel=chart.value_label, ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(left=min(0, axes.dataLim.x0 * 1.05))
    axes.grid(axis="x")
    if chart.is_percentage:
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def _draw_line_chart(axes: Axes, chart: LineChart) -> None:
    for label, points in chart.series.items():
        x, (value, low, high) = list(points), np.array(list(points.values())).T
        if len(points) <= _MAX_ERROR_BAR_POINTS:
            errors = np.abs([value - low, high - value])
            axes.errorbar(x, value, errors, marker="o", capsize=3, elinewidth=1, label=label)
        else:
            (line,) = axes.plot(x, value, label=label)
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.13, linewidth=0)
    if chart.logged_value:
        axes.axhline(chart.logged_value.value, **_REFERENCE_LINE)
    axes.set(xlabel=chart.x_label, ylabel=chart.value_label)
    axes.set_ylim(bottom=min(0, axes.dataLim.y0 * 1.05))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.grid(axis="y")
    if chart.has_log_x_axis:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_formatter("")
    if chart.is_percentage:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
