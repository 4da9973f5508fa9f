"""A range of UTC days of serving."""

from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement


class DayRange(NamedTuple):
    """Both bounds are inclusive. None is unbounded."""

    first: date | None = None
    last: date | None = None

    def build_filter(self, day_column: ColumnElement[Any]) -> ColumnElement[bool]:
        return day_column.between(self.first or date.min, self.last or date.max)

    def contains_day(self, day: date) -> bool:
        return (self.first or date.min) <= day <= (self.last or date.max)


ALL_DAYS = DayRange()
