"""Options of the commands that read a log."""

from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from service.cli.options import DEFAULT_DATA_DIR, DatabaseUrl, DataDir

LOG_HELP = "Files or directories of CSV, TSV, JSON Lines, Parquet or Excel tables."

LogPaths = Annotated[list[Path] | None, Argument(metavar="LOG...", help=LOG_HELP)]
IncludeOpen = Annotated[
    bool,
    Option("--include-open", help="Include decisions still open to feedback. Biases CTR downward."),
]
FromTime = Annotated[
    str | None, Option("--from", metavar="TIME", help="The first UTC date or time of serving.")
]
ToTime = Annotated[
    str | None, Option("--to", metavar="TIME", help="The last UTC date, or an exclusive time.")
]
By = Annotated[
    Literal["cell", "page"],
    Option(help="The unit of estimation. page assumes no click model, but needs a small catalog."),
]
Revenue = Annotated[
    bool, Option("--revenue", help="Measure click values minus costs instead of clicks.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
ReportFile = Annotated[Path | None, Option(help="Also write a self-contained HTML report.")]
Seed = Annotated[int, Option(min=0, help="The random seed. Equal seeds give equal results.")]


def _build_text_option(help_text: str, metavar: str) -> tuple[Any, None]:
    return Annotated[str | None, Option(metavar=metavar, help=help_text)], None


def _build_repeatable_option(name: str, help_text: str, metavar: str) -> tuple[Any, None]:
    option = Option(name, metavar=metavar, help=f"{help_text} Repeatable.")
    return Annotated[list[str] | None, option], None


_SOURCE_OPTIONS: dict[str, tuple[Any, Any]] = {
    "columns": _build_repeatable_option("--column", "Map a field to a column.", "FIELD=NAME"),
    "where": _build_repeatable_option(
        "--where", "Keep the matching rows; also != < <= > >=.", "COLUMN=VALUE"
    ),
    "format": _build_text_option("csv, tsv, jsonl, parquet or xlsx. Overrides the suffix.", "NAME"),
    "encoding": _build_text_option("The encoding of delimited text, such as cp1252.", "NAME"),
    "header": _build_text_option("The column names of a file without a header row.", "A,B,C"),
    "sheet": _build_text_option("The sheet of a workbook.", "NAME"),
    "list_separator": _build_text_option("Split each row's lists of ads and clicks here.", "TEXT"),
    "clicks": (Annotated[list[Path] | None, Option(help="A table of clicks. Repeatable.")], None),
    "join": _build_repeatable_option(
        "--join", "Match a column of the log to one of --clicks.", "COLUMN=COLUMN"
    ),
    "fixed_size": (
        Annotated[bool, Option("--fixed-size", help="Each request fixed its page's size.")],
        False,
    ),
    "context": _build_repeatable_option(
        "--context", "Context features: COLUMN or FEATURE=COLUMN.", "COLUMN..."
    ),
    "slot": _build_text_option("Read this slot's history instead of a file.", "NAME"),
    "from_time": (FromTime, None),
    "to_time": (ToTime, None),
    "include_open": (IncludeOpen, False),
    "data_dir": (DataDir, DEFAULT_DATA_DIR),
    "database_url": (DatabaseUrl, None),
}
"""The annotation and the default of each key of `LogOptions`."""


SLOT_SOURCE_OPTIONS = ("slot", "from_time", "to_time", "include_open", "data_dir", "database_url")


def add_source_options[F: Callable[..., None]](command: F, omitted: Sequence[str] = ()) -> F:
    """Declare the `**options` of `command` to Typer as the options that select and read a log."""
    *parameters, _ = signature(command).parameters.values()
    parameters += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in _SOURCE_OPTIONS.items()
        if name not in omitted
    ]
    vars(command)["__signature__"] = signature(command).replace(parameters=parameters)
    return command


def add_file_options[F: Callable[..., None]](command: F) -> F:
    """Like `add_source_options`, for a command that reads only files."""
    return add_source_options(command, SLOT_SOURCE_OPTIONS)


def extract_log_paths[T: (str, Path)](
    arguments: list[T] | None, options: dict[str, Any]
) -> list[T]:
    """Return the log paths of `arguments`, and move the others to `options["context"]`.

    In `--context a b`, `b` is parsed as a positional argument, before or after the log paths.
    """
    words = arguments or []
    if not options["context"]:
        return words
    paths = [word for word in words if Path(word).exists()]
    if not paths and options.get("slot") is None:
        paths = words[:1]
    columns = [str(word) for word in words if word not in paths]
    options["context"] = list(options["context"]) + columns
    return paths
