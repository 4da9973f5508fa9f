"""The options `--from` and `--to`, which select decisions by the time of serving."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self

from service.domain.errors import UserError

_DAY_MS = timedelta(days=1) // timedelta(milliseconds=1)


class TimeRange(NamedTuple):
    """Unix milliseconds. The range includes `start_ms` and excludes `stop_ms`."""

    start_ms: int | None = None
    stop_ms: int | None = None

    @classmethod
    def from_options(cls, start: str | None, end: str | None) -> Self:
        """An `end` that is a date includes that entire day."""
        start_ms = None if start is None else _parse_time_ms("--from", start, 0)
        stop_ms = None if end is None else _parse_time_ms("--to", end, _DAY_MS)
        if start_ms is not None and stop_ms is not None and start_ms >= stop_ms:
            raise UserError(f"--from {start} is not before --to {end}")
        return cls(start_ms, stop_ms)


def _parse_time_ms(option: str, text: str, date_offset_ms: int) -> int:
    with suppress(ValueError):
        midnight = datetime.combine(date.fromisoformat(text), time(), UTC)
        return round(midnight.timestamp() * 1000) + date_offset_ms
    try:
        instant = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{option} takes a date or a time, such as 2027-01-31 or 2027-01-31T09:30, not {text!r}"
        ) from None
    return round(instant.replace(tzinfo=instant.tzinfo or UTC).timestamp() * 1000)
