"""`sortucb diagnose`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from service.cli import log_options
lazy from service.cli.report_output import run_report
lazy from service.offline import commands


@log_options.add_source_options
def run_diagnose(
    log: log_options.LogPaths = None,
    scenario: Annotated[
        Path | None, Option(help="Write a scenario fitted to the log, for `sortucb simulate`.")
    ] = None,
    revenue: log_options.Revenue = False,
    as_json: log_options.AsJson = False,
    report: log_options.ReportFile = None,
    **options: Any,
) -> None:
    """Report CTR by size and position, the best size, and whether the ad order is preserved."""
    log = log_options.extract_log_paths(log, options)
    run_report(
        lambda: commands.diagnose(log, revenue=revenue, scenario=scenario, **options),
        as_json,
        report,
    )
