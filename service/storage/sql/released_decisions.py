"""Completes the decisions of release 0.1.0, which stored a revision instead of its values."""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select

from service.domain.decision import Decision
from service.storage.sql.schema import ad_revisions, slot_revisions


def build_value_resolver(connection: Connection) -> Callable[[Decision], Decision]:
    """Return a function that sets `values`, `cost_per_ad` and `holdout_share` if they are unset."""

    @cache
    def load_value(slot_id: int, revision: int, ad: int) -> float:
        columns = ad_revisions.c
        query = select(columns.value).where(
            columns.slot_id == slot_id, columns.ad == ad, columns.revision <= revision
        )
        value: float = connection.scalars(query.order_by(columns.revision.desc()).limit(1)).one()
        return value

    @cache
    def load_settings(slot_id: int, revision: int) -> Any:
        columns = slot_revisions.c
        query = select(columns.settings).where(
            columns.slot_id == slot_id, columns.revision <= revision
        )
        latest = query.order_by(columns.revision.desc()).limit(1)
        return msgspec.json.decode(connection.scalars(latest).one())

    def resolve_values(decision: Decision) -> Decision:
        if decision.values is not None:
            return decision
        slot_id, revision = decision.slot_id, decision.revision
        settings = load_settings(slot_id, revision)
        return replace(
            decision,
            values=tuple(load_value(slot_id, revision, ad) for ad in decision.ads),
            cost_per_ad=settings["cost_per_ad"],
            holdout_share=0.0 if settings["holdout"] == "auto" else settings["holdout"],
        )

    return resolve_values
