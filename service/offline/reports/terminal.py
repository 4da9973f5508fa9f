"""Plain-text rendering of a report."""

import io
import shutil
import sys
import textwrap

lazy from rich.box import Box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from service.offline.reports.report import OfflineReport, escape_control_characters

_MAX_TEXT_WIDTH = 100
_HEADER_RULE_BOX = "    \n    \n -  \n    \n    \n    \n    \n    \n"
"""A rich `Box` definition with only an ASCII rule below the header."""


def render_text(report: OfflineReport) -> str:
    statistics = ", ".join(f"{value} {label}" for label, value in report.statistics.items())
    blocks = [
        f"{escape_control_characters(report.title)}\n{_wrap_text(statistics)}",
        _wrap_text(report.conclusion),
    ]
    for section in report.sections:
        blocks.append(_wrap_text(f"{section.title}. {section.description}"))
        if section.table:
            blocks.append(_render_table(section.table))
    if report.notes:
        blocks.append("\n".join(_wrap_text(note, "- ") for note in report.notes))
    return "\n\n".join(blocks)


def _wrap_text(text: str, bullet: str = "") -> str:
    width = min(shutil.get_terminal_size((_MAX_TEXT_WIDTH, 0)).columns, _MAX_TEXT_WIDTH)
    wrapper = textwrap.TextWrapper(width, bullet, " " * len(bullet), break_on_hyphens=False)
    return wrapper.fill(escape_control_characters(text))


def _render_table(rows: list[list[str]]) -> str:
    """Left-align the first column and right-align the others."""
    # `Text` cells are never parsed as markup.
    header, *body = ([Text(escape_control_characters(cell)) for cell in row] for row in rows)
    table = Table(box=Box(_HEADER_RULE_BOX), show_edge=False, pad_edge=False)
    for index, heading in enumerate(header):
        table.add_column(heading, justify="right" if index else "left")
    for row in body:
        table.add_row(*row)
    # The width is unbounded, so that a narrow terminal never truncates a number.
    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, force_terminal=False).print(table)
    return "\n".join(f"  {line}".rstrip() for line in buffer.getvalue().splitlines())
