"""`sortucb replay`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from service.cli import log_options
lazy from policy_core.policies import POLICIES
lazy from service.cli.report_output import run_report
lazy from service.offline import commands


@log_options.add_source_options
def run_replay(
    arguments: Annotated[
        list[str] | None, Argument(metavar="LOG...", help=log_options.LOG_HELP)
    ] = None,
    policy: Annotated[
        list[str] | None, Option(help="One or more policy names, as in --policy a b c.")
    ] = None,
    by: log_options.By = "cell",
    runs: Annotated[
        int, Option(min=1, max=1_000, help="The number of runs; each reshuffles the log.")
    ] = 5,
    horizon: Annotated[
        int | None, Option(min=2, max=10**9, help="The maximum number of rounds; the paper's T.")
    ] = None,
    revenue: log_options.Revenue = False,
    seed: log_options.Seed = 0,
    plot: Annotated[
        Path | None, Option(help="Plot the learning curves to a .png, .svg or .pdf file.")
    ] = None,
    as_json: log_options.AsJson = False,
    report: log_options.ReportFile = None,
    **options: Any,
) -> None:
    """Replay learning policies on a log, and compare them with the logging policy."""
    names = [argument for argument in arguments or [] if argument in POLICIES]
    others = [argument for argument in arguments or [] if argument not in POLICIES]
    others = log_options.extract_log_paths(others, options)
    paths, unknown_names = _parse_arguments(others, options["slot"] is not None)
    run_report(
        lambda: commands.replay(
            paths,
            [*(policy or []), *names, *unknown_names],
            by=by,
            runs=runs,
            horizon=horizon,
            revenue=revenue,
            seed=seed,
            **options,
        ),
        as_json,
        report,
        plot,
    )


def _parse_arguments(arguments: list[str], has_slot: bool) -> tuple[list[str], list[str]]:
    """Return the log paths and the other `arguments`, which are invalid policy names.

    In `--policy a b`, `b` is parsed as a positional argument, before or after the log paths.
    """
    log_paths = [path for path in arguments if Path(path).suffix or Path(path).exists()]
    if not log_paths and not has_slot:
        log_paths = arguments[:1]
    return log_paths, [argument for argument in arguments if argument not in log_paths]
