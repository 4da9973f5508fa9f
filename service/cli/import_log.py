"""`sortucb import`."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, cast

from typer import Option, echo

from service.cli import log_options
from service.cli.options import DEFAULT_DATA_DIR, DatabaseUrl, DataDir
from service.domain.errors import UserError
lazy from service.offline.imports.importer import ImportResult, open_importer
lazy from service.offline.options import LogOptions, build_log_source
lazy from service.offline.reports.report import escape_control_characters
lazy from service.storage.sql.imports import ImportSummary


@log_options.add_file_options
def run_import_log(
    slot: Annotated[str, Option(help="The slot that receives the log.")],
    log: log_options.LogPaths = None,
    is_listing: Annotated[bool, Option("--list", help="List the slot's imports.")] = False,
    remove: Annotated[str | None, Option(metavar="ID", help="Remove an import.")] = None,
    as_json: log_options.AsJson = False,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    database_url: DatabaseUrl = None,
    **options: Any,
) -> None:
    """Import a log as a slot's prior evidence. The service may be running or stopped."""
    log = log_options.extract_log_paths(log, options)
    if bool(log) + is_listing + (remove is not None) != 1:
        raise UserError("specify exactly one of LOG, --list and --remove")
    with open_importer(slot, data_dir, database_url) as importer:
        if remove is not None:
            importer.remove_import(remove)
            json_fields: dict[str, Any] = {"removed": remove}
            lines = [f"Removed import {remove}."]
        elif is_listing:
            summaries = importer.list_imports()
            json_fields = {"imports": list(map(_serialize_summary, summaries))}
            lines = list(map(_format_summary, summaries)) or [f"Slot {slot!r} has no imports."]
        else:
            json_fields, lines = _describe_result(
                importer.import_log(build_log_source(log, cast("LogOptions", options)))
            )
    echo(json.dumps(json_fields) if as_json else "\n".join(map(escape_control_characters, lines)))


def _describe_result(result: ImportResult) -> tuple[dict[str, Any], list[str]]:
    """Return the JSON fields and the text lines."""
    summary = result.summary
    json_fields = _serialize_summary(summary) | {"already_imported": not result.is_new}
    if not result.is_new:
        hint = f"To import it with other ads or options, first pass --remove {summary.fingerprint}."
        return json_fields, ["This data is already imported.", _format_summary(summary), hint]
    kind = "randomised" if result.is_randomized else "observational"
    json_fields |= {"observational": not result.is_randomized, "notes": result.notes}
    return json_fields, [f"Imported as {kind} evidence.", _format_summary(summary), *result.notes]


def _serialize_summary(summary: ImportSummary) -> dict[str, Any]:
    json_fields = summary._asdict() | {"imported_at": _format_time(summary.imported_at)}
    return {"id": json_fields.pop("fingerprint"), **json_fields}


def _format_summary(summary: ImportSummary) -> str:
    return (
        f"{summary.fingerprint}  {_format_time(summary.imported_at)}  "
        f"{summary.impressions:,} impressions, {summary.clicks:,} clicks  {summary.source}"
    )


def _format_time(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
