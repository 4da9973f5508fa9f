"""`sortucb experiments`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from service.cli.log_options import Seed
from service.cli.simulate import Horizon, ProcessCount, RunCount
from service.domain.errors import UserError
lazy from service.simulation.paper_figure import run_paper_experiments

_DEFAULT_HORIZON = 1_000_000


def run_experiments(
    output_directory: Annotated[
        Path, Option("--out", help="The output directory for the figure and the CSV file.")
    ],
    run_count: RunCount = 5,
    horizon: Horizon = None,
    seed: Seed = 0,
    process_count: ProcessCount = None,
) -> None:
    """Reproduce the paper's four experiments, under mild and under strong crowding."""
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        paths = run_paper_experiments(
            output_directory, run_count, horizon or _DEFAULT_HORIZON, seed, process_count
        )
    except OSError as error:
        raise UserError(f"cannot write to {output_directory}: {error.strerror}") from None
    print("Wrote", *paths, sep="\n  ")
