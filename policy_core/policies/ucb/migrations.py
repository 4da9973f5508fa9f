"""Migrations of the structs in `ucb.state`, as pure functions on decoded data."""

from typing import Any

from policy_core.evidence.migrations import migrate_delay_state_v1, migrate_fields
from policy_core.planning.state import StateData


def migrate_sortucb_state_v1(data: StateData) -> StateData:
    """Return the fields of a version 2 `SortUcbState`."""
    return migrate_fields(
        _migrate_shared_fields_v1(data),
        {"ranking": "elimination"},
        {"ranking": _migrate_ranking_v1},
    )


def migrate_sortucb_sd_state_v1(data: StateData) -> StateData:
    """Return the fields of a version 2 `SortUcbSdState`."""
    return migrate_fields(
        _migrate_shared_fields_v1(data),
        {"progress": "elimination", "spent": "explored_arms"},
        {"progress": _migrate_layout_elimination_v1},
    )


def migrate_ucb1_state_v1(data: StateData) -> StateData:
    """Return the fields of a version 2 `Ucb1State`. Version 1 is the delay state itself."""
    return {"delay": migrate_delay_state_v1(data)}


def _migrate_shared_fields_v1(data: StateData) -> StateData:
    # Version 1 omits `offset` until the UCB phase starts.
    return {"arm_offsets": None} | migrate_fields(
        data,
        {"hearing": "bounds", "offset": "arm_offsets"},
        {
            "hearing": _migrate_bound_state_v1,
            "offset": lambda offset: _migrate_offsets_v1(**offset),
        },
    )


def _migrate_bound_state_v1(data: StateData) -> StateData:
    # Version 1 omits `ceilings` while clicks have no delay.
    return {"min_upper_bounds": None} | migrate_fields(
        data,
        {"maturing": "delay", "ceilings": "min_upper_bounds"},
        {"maturing": migrate_delay_state_v1},
    )


def _migrate_offsets_v1(arms: list[list[Any]]) -> list[StateData]:
    return [dict(zip(("class_index", "ad", "pulls", "clicks"), arm, strict=True)) for arm in arms]


def _migrate_ranking_v1(data: StateData) -> StateData:
    renames = {
        "seats": "top_k",
        "contenders": "surviving_ads",
        "placed": "ranked_ads",
        "dropped": "eliminated_ads",
    }
    return migrate_fields(data, renames)


def _migrate_layout_elimination_v1(data: StateData) -> StateData:
    renames = {
        "fingerprint": "layout_checksum",
        "heirs": "dominator_indices",
        "ordered": "ads_to_sort",
        "explored": "explored_pages",
    }
    return migrate_fields(data, renames)
