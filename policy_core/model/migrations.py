"""Migrations of the structs in `model.state`, as pure functions on decoded data."""

from policy_core.evidence.migrations import migrate_fields
from policy_core.planning.state import StateData


def migrate_fit_state_v1(data: StateData) -> StateData:
    """Return the fields of a `FitState`."""
    renames = {
        "design": "design_signature",
        "clicks": "clicks_at_scale_update",
        "arms": "ad_effect_moments",
        "links": "shared_effects",
        "spreads": "prior_scales",
    }
    return migrate_fields(data, renames, {"spreads": _migrate_prior_scales_v1})


def migrate_time_effect_state_v1(data: StateData) -> StateData:
    """Return the fields of a `TimeEffectState`. Version 1 stores those of `PeriodStart` inline."""
    start_renames = {
        "keys": "keys",
        "totals": "totals",
        "clicks": "click_count",
        "rounds": "round_count",
        "empty_pages": "empty_page_count",
    }
    renames = {
        "levels": "cell_multipliers",
        "periods": "period_count",
        "centre": "mean_log_multiplier",
        "unsteadiness": "squared_residual_sum",
        "level": "last_multiplier",
        "peak": "peak_multiplier",
        "shortest": "min_period_rounds",
    }
    period_start = {start_renames[name]: data[name] for name in data.keys() & start_renames.keys()}
    other_fields = {name: data[name] for name in data.keys() - start_renames.keys()}
    return migrate_fields(other_fields, renames) | {"period_start": period_start}


def _migrate_prior_scales_v1(scales: list[object]) -> StateData:
    return dict(zip(("factors", "interaction", "position"), scales, strict=True))
