"""Self-contained HTML rendering of a report: no script, external file or network request."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from service.offline.export import write_atomically
from service.offline.reports.charts import render_inline_svg
from service.offline.reports.report import OfflineReport, escape_control_characters


def render_html(report: OfflineReport) -> str:
    environment = Environment(
        loader=PackageLoader("service.offline.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"svg": render_inline_svg, "escape_controls": escape_control_characters}
    return environment.get_template("report.html").render(report=report)


def write_html_report(report: OfflineReport, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(render_html(report), encoding="utf-8")
