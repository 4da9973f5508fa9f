"""Reads the sums by day. A query's cost depends on its days, and not on the number of decisions.

All sums follow `shown`. `decisions` excludes the pages that an empty `shown` voided, and `served`
includes them. `cost` is `cost_per_ad` times the impressions, and a reward is revenue minus cost.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Table, cast, func, select

from service.storage.sql import schema
from service.storage.sql.context_values import hash_value_id
from service.storage.sql.database import Database
from service.storage.sql.day_range import ALL_DAYS, DayRange


class SizeTotals(NamedTuple):
    day: date | None
    size: int
    decisions: int
    impressions: int
    clicks: int
    revenue: float
    cost: float


class CellTotals(NamedTuple):
    ad: int
    page_class: int
    size: int
    position: int  # from 1
    impressions: int
    clicks: int
    revenue: float


class ContextTotals(NamedTuple):
    feature: str
    value: str | None  # None if the request gave no value, or if `is_pooled`
    is_pooled: bool
    size: int
    decisions: int
    impressions: int
    clicks: int
    revenue: float
    cost: float


class HoldoutSums(NamedTuple):
    """Excludes the control group. The squares are of each decision's total."""

    day: date
    holdout_share: float
    is_holdout: bool
    served: int
    decisions: int
    impressions: int
    clicks: int
    revenue: float
    cost: float
    clicks_squared: int
    revenue_squared: float
    reward_squared: float


class ExperimentSums(NamedTuple):
    day: date | None
    treatment_share: float
    is_treatment: bool
    bucket: int  # a unit has the same one in every share and group
    served: int
    decisions: int
    impressions: int
    clicks: int
    revenue: float
    cost: float
    differing: int  # served, with `differs_from_baseline`


class StatisticsRepository:
    """Rows are sorted by their leading fields. `day` is None unless `by_day` is set."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def load_totals(
        self,
        slot_id: int,
        days: DayRange = ALL_DAYS,
        *,
        by_day: bool = False,
        context: tuple[str, str | None] | None = None,
    ) -> list[SizeTotals]:
        """Return the totals by shown size, of all requests or of one (feature, value)."""
        table = schema.daily_context_counts if context else schema.daily_totals
        query = _build_sum_query(table, slot_id, days, [table.c.day] * by_day + [table.c.size])
        if context:
            query = query.where(table.c.value_id == hash_value_id(slot_id, *context))
        return await self._load_rows(query, SizeTotals, has_null_day=not by_day)

    async def load_revenues(self, slot_ids: Collection[int] | None = None) -> dict[int, float]:
        """Return the total revenue by slot id, omitting slots without a stored decision."""
        columns = schema.daily_totals.c
        query = select(columns.slot_id, func.sum(columns.revenue)).group_by(columns.slot_id)
        if slot_ids is not None:
            query = query.where(columns.slot_id.in_(slot_ids))
        return await self._database.run_query(
            lambda connection: dict(connection.execute(query).all())
        )

    async def load_cells(self, slot_id: int, days: DayRange = ALL_DAYS) -> list[CellTotals]:
        table = schema.daily_counts
        query = _build_sum_query(table, slot_id, days, list(table.primary_key)[2:])
        return await self._load_rows(query, CellTotals)

    async def load_context_totals(
        self, slot_id: int, days: DayRange = ALL_DAYS
    ) -> list[ContextTotals]:
        table, values = schema.daily_context_counts, schema.context_values.c
        keys = [values.feature, values.value, values.is_pooled, table.c.size]
        query = _build_sum_query(table, slot_id, days, keys)
        query = query.where(values.slot_id == slot_id, values.id == table.c.value_id)
        return await self._load_rows(query, ContextTotals)

    async def load_holdout_sums(self, slot_id: int, days: DayRange = ALL_DAYS) -> list[HoldoutSums]:
        table = schema.holdout_sums
        query = _build_sum_query(table, slot_id, days, list(table.primary_key)[1:])
        return await self._load_rows(query, HoldoutSums)

    async def load_experiment_sums(
        self, slot_id: int, days: DayRange = ALL_DAYS, *, by_day: bool = False
    ) -> list[ExperimentSums]:
        table = schema.experiment_sums
        query = _build_sum_query(
            table, slot_id, days, list(table.primary_key)[1 if by_day else 2 :]
        )
        return await self._load_rows(query, ExperimentSums, has_null_day=not by_day)

    async def _load_rows[RowT](
        self, query: Select[Any], row_type: Callable[..., RowT], *, has_null_day: bool = False
    ) -> list[RowT]:
        prefix = [None] * has_null_day
        return await self._database.run_query(
            lambda connection: [row_type(*prefix, *row) for row in connection.execute(query)]
        )


def _build_sum_query(
    table: Table, slot_id: int, days: DayRange, keys: Sequence[ColumnElement[Any]]
) -> Select[Any]:
    # PostgreSQL's sum of a bigint is a numeric.
    sums = [cast(func.sum(column), column.type) for column in table.c if not column.primary_key]
    query = select(*keys, *sums).where(table.c.slot_id == slot_id, days.build_filter(table.c.day))
    return query.group_by(*keys).order_by(*keys)
