"""`sortucb evaluate`."""

from typing import Annotated, Any

from typer import Option

from service.cli import log_options
lazy from service.cli.report_output import run_report
lazy from service.offline import commands

_TARGET_HELP = "uniform, a table's file, a page or ranking such as page:a,b, or a policy name."


@log_options.add_source_options
def run_evaluate(
    target: Annotated[str, Option(help=_TARGET_HELP)],
    log: log_options.LogPaths = None,
    top: Annotated[
        int | None, Option(min=1, help="Show the first TOP eligible ads of the target's ranking.")
    ] = None,
    by: log_options.By = "cell",
    revenue: log_options.Revenue = False,
    seed: log_options.Seed = 0,
    as_json: log_options.AsJson = False,
    report: log_options.ReportFile = None,
    **options: Any,
) -> None:
    """Estimate the value of a fixed target policy from a log (off-policy evaluation)."""
    log = log_options.extract_log_paths(log, options)
    run_report(
        lambda: commands.evaluate(
            log, target, top=top, by=by, revenue=revenue, seed=seed, **options
        ),
        as_json,
        report,
    )
