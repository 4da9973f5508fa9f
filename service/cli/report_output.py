"""Report and error output for `diagnose`, `evaluate` and `replay`."""

import json
from collections.abc import Callable
from pathlib import Path

from policy_core.evaluation.errors import EstimationError
from service.domain.errors import UserError
from service.offline.export import require_writable
from service.offline.reports.report import escape_control_characters
from service.offline.results import ReportedResult
lazy from service.offline.reports.charts import save_chart
lazy from service.offline.reports.html import write_html_report
lazy from service.offline.reports.terminal import render_text


def run_report(
    run_command: Callable[[], ReportedResult],
    as_json: bool,
    html_path: Path | None,
    plot_path: Path | None = None,
) -> None:
    """Call `run_command`, write the output files, and print the report.

    With `as_json`, an error is also printed as JSON on standard output.
    """
    try:
        _validate_output_path(html_path, ".html", ".htm")
        _validate_output_path(plot_path, ".png", ".svg", ".pdf")
        report = run_command().report
        if html_path:
            write_html_report(report, html_path)
        if plot_path and (chart := report.sections[-1].chart):
            save_chart(chart, plot_path)
    except (EstimationError, UserError) as error:
        message = str(error)
        if as_json:
            code = "no_answer" if isinstance(error, EstimationError) else "invalid_input"
            print(json.dumps({"error": {"code": code, "message": message}}))
        raise UserError(escape_control_characters(message)) from None
    print(report.to_json() if as_json else render_text(report))


def _validate_output_path(path: Path | None, *suffixes: str) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise UserError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    require_writable(path)
