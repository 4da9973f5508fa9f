"""A simulation scenario whose true CTRs are those of a model fitted to a log."""

from typing import Any

import numpy as np

from policy_core.actions import get_action_space
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.model.prediction import ModelFit
from policy_core.numeric.arrays import Floats, Ints
from policy_core.simulation.scenario import MAX_ADS, Scenario


def calibrate_scenario(log: AggregatedLog, fit: ModelFit, name: str) -> Scenario:
    """Build a scenario from the mean CTRs of the `MAX_ADS` ads with the most impressions."""
    catalog, plan = log.catalog, fit.compute_mean_plan()
    rows = log.rows[log.rows.size > 0]
    impressions = np.bincount(rows.ad[:, 0], rows.row_count, catalog.ad_count)[catalog.active_ads]
    ads = np.sort(catalog.active_ads[np.argsort(-impressions, kind="stable")[:MAX_ADS]])
    has_layouts = get_action_space(catalog).has_layouts
    build_ctr_fields = _build_layout_fields if has_layouts else _build_ranked_fields
    return Scenario.model_validate(
        {
            "name": name,
            "about": (
                f"Fitted to {log.impression_count:,} impressions and {log.click_count:,} clicks."
            ),
            "min_size": catalog.min_size,
            "max_size": catalog.max_size,
            "cost_per_ad": catalog.cost_per_ad,
            "values": {
                log.ad_names[ad]: catalog.values[ad] for ad in ads if catalog.values[ad] != 1
            },
            **build_ctr_fields(log, ads, plan.ctrs[0].T.astype(float), plan.position_weights[0]),
        }
    )


def _build_ranked_fields(
    log: AggregatedLog,
    ads: Ints,
    ctrs: Floats,  # [ads, sizes]
    position_weights: Floats,  # [sizes, positions]
) -> dict[str, Any]:
    """Express CTRs at each size's best position, so that no weight raises a CTR above 1."""
    weights_by_size = [
        position_weights[size - 1, :size] for size in range(1, log.catalog.max_size + 1)
    ]
    best_position_ctrs = np.minimum(ctrs * [weights.max() for weights in weights_by_size], 1)
    return {
        "ads": {log.ad_names[ad]: _round_values(best_position_ctrs[ad]) for ad in ads},
        "position_weights": [_round_values(weights / weights.max()) for weights in weights_by_size],
    }


def _build_layout_fields(
    log: AggregatedLog,
    ads: Ints,
    ctrs: Floats,  # [ads, classes]
    position_weights: Floats,  # [classes, positions]
) -> dict[str, Any]:
    """Average each ad's CTR over its layouts: a scenario has no position weights per class."""
    catalog, ad_names, class_names = log.catalog, log.ad_names, log.class_names
    layouts = [layout for layout in catalog.layouts or () if catalog.active[[*layout.ads]].all()]
    cell_ctrs: dict[int, dict[str, list[float]]] = {ad: {} for ad in ads.tolist()}
    for layout in layouts:
        class_index = layout.page_class - 1
        for position, ad in enumerate(layout.ads):
            ctr = min(ctrs[ad, class_index] * position_weights[class_index, position], 1)
            cell_ctrs.setdefault(ad, {}).setdefault(class_names[class_index], []).append(ctr)
    return {
        "ads": {
            ad_names[ad]: {name: float(np.mean(values)) for name, values in cell_ctrs[ad].items()}
            for ad in sorted(cell_ctrs)
        },
        "layouts": [
            {
                "ads": [ad_names[ad] for ad in layout.ads],
                "class": class_names[layout.page_class - 1],
            }
            for layout in layouts
        ],
    }


def _round_values(values: Floats) -> list[float]:
    """Round to five significant digits."""
    return [float(f"{value:.5g}") for value in values]
