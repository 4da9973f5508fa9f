"""Decodes and validates input, and converts msgspec's and pydantic's errors to one format."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from pydantic import ValidationError

from service.api.errors import MalformedJsonError
from service.domain.errors import InvalidRequestError, ServiceError
from service.schemas.base import CONTROL_CHARACTERS

type Location = tuple[str | int, ...]

MAX_INSPECTED_ERRORS = 1_000
_MAX_REPORTED_ERRORS = 3
_MAX_FIELD_NAME_LENGTH = 64
_MAX_MESSAGE_LENGTH = 200
_BACKSLASH, _DELETE = b"\\\x7f"
_ENCODED_CONTROL_CHARACTER = re.compile(rb"\\(?:[bfnrt]|u00[01789])|\x7f|\xc2[\x80-\x9f]")
_CONTROL_CHARACTER = re.compile(f"[{CONTROL_CHARACTERS}]")
_CONTROL_CHARACTER_MESSAGE = "an id must not contain control characters"
_NUMERIC_ID_MESSAGE = "ids are strings, so put the number in quotes"


def decode_message[T](decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    """Return the struct in `body`, or raise a `ServiceError` that names the invalid field."""
    try:
        message = decoder.decode(body)
    except msgspec.DecodeError as error:
        raise _convert_decode_error(decoder, body, error) from None
    # JSON has no unescaped character below 0x20, so most bodies need no regular expression.
    is_plain_ascii = body.isascii() and _BACKSLASH not in body and _DELETE not in body
    if not is_plain_ascii and _ENCODED_CONTROL_CHARACTER.search(body):
        for location in _find_control_characters(msgspec.to_builtins(message), ()):
            # A decision id with an invalid signature fails only its own item.
            if "context" in location or location[-1] != "decision_id":
                field_name = _format_location(location)
                raise InvalidRequestError(f"{field_name}: {_CONTROL_CHARACTER_MESSAGE}")
    return message


def convert_pydantic_error(error: ValidationError) -> ServiceError:
    if error.error_count() > MAX_INSPECTED_ERRORS:
        return InvalidRequestError(f"{error.error_count()} fields are unknown or invalid")
    return convert_pydantic_details(error.errors(include_url=False))


def convert_pydantic_details(details: Sequence[Mapping[str, Any]]) -> ServiceError:
    if details[0]["type"] == "json_invalid":
        return MalformedJsonError(details[0]["ctx"]["error"])
    messages = [
        f"{_format_location(detail['loc'])}: {format_pydantic_message(detail)}"
        for detail in details[:_MAX_REPORTED_ERRORS]
    ]
    if len(details) > _MAX_REPORTED_ERRORS:
        messages.append(f"and {len(details) - _MAX_REPORTED_ERRORS} more")
    return InvalidRequestError("; ".join(messages))


def format_pydantic_message(detail: Mapping[str, Any]) -> str:
    """Return the message of one pydantic error, without its location."""
    error_type, location = detail["type"], detail["loc"]
    if error_type == "string_pattern_mismatch":
        return _CONTROL_CHARACTER_MESSAGE
    is_ad = error_type.startswith("model_") and location[:1] == ("ads",)
    if (error_type == "string_type" or is_ad) and type(detail.get("input")) in (int, float):
        return _NUMERIC_ID_MESSAGE
    return str(detail["msg"]).removeprefix("Value error, ")


def _convert_decode_error(
    decoder: msgspec.json.Decoder[Any], body: bytes, error: msgspec.DecodeError
) -> ServiceError:
    # Python's `json` writes NaN and Infinity. As overflowing numbers, they get a field name.
    numeric_body = body.replace(b"NaN", b"1e999").replace(b"Infinity", b"1e999")
    try:
        msgspec.json.decode(numeric_body, type=msgspec.Raw)  # checks the syntax, builds no values
    except msgspec.DecodeError, RecursionError:
        is_syntax_error = not isinstance(error, msgspec.ValidationError)
        cause = str(error) if is_syntax_error else "it is truncated, malformed or nested too deeply"
        return MalformedJsonError(cause.removeprefix("JSON is malformed: "))
    if isinstance(error, msgspec.ValidationError):
        return _convert_msgspec_error(error)
    try:
        decoder.decode(numeric_body)
    except msgspec.ValidationError as number_error:
        return _convert_msgspec_error(number_error)
    except msgspec.DecodeError:
        pass  # invalid UTF-8, which the syntax check skips
    return MalformedJsonError(str(error))


def _convert_msgspec_error(error: msgspec.ValidationError) -> InvalidRequestError:
    cause, _, path = str(error).partition(" - at `")  # for example "$.a[0]`" or "key` in `$.a`"
    field_name = path.partition("$")[2].strip(".`") or "body"
    if re.fullmatch(r"Expected `str[^`]*`, got `(int|float)`", cause):
        is_context_value = field_name.endswith("[...]")
        cause = _NUMERIC_ID_MESSAGE.replace("ids", "values" if is_context_value else "ids")
    field_name = field_name.removesuffix("[...]") + (" (a key)" if path.startswith("key") else "")
    return InvalidRequestError(f"{field_name}: {cause}"[:_MAX_MESSAGE_LENGTH])


def _find_control_characters(value: object, location: Location) -> Iterator[Location]:
    """Yield the location of each string or key in `value` that has a control character."""
    match value:
        case str() if _CONTROL_CHARACTER.search(value):
            yield location
        case list():
            for index, item in enumerate(value):
                yield from _find_control_characters(item, (*location, index))
        case dict():
            for key, item in value.items():
                yield from _find_control_characters(key, location)
                yield from _find_control_characters(item, (*location, key))


def _format_location(location: Sequence[str | int]) -> str:
    segments = (
        f"[{key}]" if isinstance(key, int) else f".{key[:_MAX_FIELD_NAME_LENGTH]}"
        for key in location
    )
    return "".join(segments).removeprefix(".") or "body"
