"""The `sortucb` command. The subcommand NAME is the function `run_NAME` in the module NAME.

Those modules import expensive libraries lazily, so that `--help` is fast.
"""

import os
from importlib import import_module
from typing import Annotated
lazy from importlib.metadata import version

import typer

from service.domain.errors import UserError

COMMANDS = (
    "serve",
    "demo",
    "simulate",
    "experiments",
    "replay",
    "evaluate",
    "diagnose",
    "export",
    "import",
    "backup",
    "migrate",
    "rebuild",
)
_MODULE_NAMES = {"import": "import_log"}
"""For a command whose name is a Python keyword."""


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"sortucb {version('sortucb')}")
        raise typer.Exit


def _declare_global_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # The matrices are small and parallelism is by process, so BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app = typer.Typer(
        help="Learn which ads to show, and how many.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_declare_global_options)
    for name in COMMANDS:
        module_name = _MODULE_NAMES.get(name, name)
        module = import_module(f"service.cli.{module_name}")
        app.command(name)(getattr(module, f"run_{module_name}"))
    try:
        app(prog_name="sortucb")
    except UserError as error:
        typer.echo(f"error: {error}", err=True)
        raise SystemExit(1) from None
