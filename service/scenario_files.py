"""Loading of built-in and user-supplied scenario files."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from policy_core.simulation import Scenario
from service.domain.errors import UserError

MAX_FILE_BYTES = 32 * 1024 * 1024
BUILT_IN_SCENARIOS = {
    path.stem: path for path in sorted(Path(__file__).parent.glob("scenarios/*.json"))
}
_UNION_TAGS = "by size", "by class"
"""Pydantic includes these tags of `Scenario.ads` in error locations; they are not in the file."""


def load_scenario(name_or_path: str | Path) -> Scenario:
    """Load the built-in scenario of that name or, if there is none, the JSON file at that path."""
    path = BUILT_IN_SCENARIOS.get(str(name_or_path), Path(name_or_path))
    fields = _read_json(path)
    if not isinstance(fields, dict):
        raise UserError(f"{path} must contain a JSON object with ads and max_size")
    try:
        return Scenario.model_validate({"name": path.stem} | fields)
    except ValidationError as error:
        raise UserError(f"{path}: {_format_validation_error(error)}") from None


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UserError(f"{path} exceeds the limit of {MAX_FILE_BYTES >> 20} MB")
        return json.loads(content, object_pairs_hook=_reject_duplicate_keys)
    except FileNotFoundError:
        names = ", ".join(BUILT_IN_SCENARIOS)
        raise UserError(f"file {path} does not exist; built-in scenarios: {names}") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. The default, which keeps the last duplicate, would drop an ad."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"duplicate key {key!r}")
        fields[key] = value
    return fields


def _format_validation_error(error: ValidationError) -> str:
    """Describe one error, preferring an unknown field: it is often a misspelled required one."""
    detail = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    field = ".".join(str(part) for part in detail["loc"] if part not in _UNION_TAGS)
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "string_pattern_mismatch":
        field, message = ascii(field)[1:-1], "a name cannot contain a control character"
    if detail["type"] == "extra_forbidden":
        message = "unknown field"
    suffix = f" (and {error.error_count() - 1} more)" if error.error_count() > 1 else ""
    return f"{field}: {message}{suffix}" if field else message
