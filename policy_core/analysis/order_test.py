"""A test of order preservation: does one ad outperform another in one class but not in a second?

Ads are compared only within strata of equal position and requested size range (Mantel-Haenszel), so
the test needs no position-bias model. The p-value is Bonferroni-corrected over pairs and classes.
"""

from math import erfc, sqrt
from typing import NamedTuple

import numpy as np

from policy_core.actions import ActionSpace, get_action_space
from policy_core.domain.catalog import Catalog
from policy_core.domain.cells import encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.numeric.arrays import Floats, Ints

MAX_COMPARED_ADS = 16
"""Only the most clicked ads are compared: the others have too few clicks and would cost power."""
SIGNIFICANCE_LEVEL = 0.05


class RankReversal(NamedTuple):
    """The CTR order of two ads differs between two classes (sizes or layout classes)."""

    ad: int
    other_ad: int
    higher_in_class: int
    lower_in_class: int


class OrderTestResult(NamedTuple):
    p_value: float
    reversal: RankReversal | None
    """The most significant reversal, or None if `p_value` >= SIGNIFICANCE_LEVEL."""

    @property
    def is_rejected(self) -> bool:
        return self.reversal is not None


def run_order_test(
    catalog: Catalog, counts: Counts, exposure_multipliers: Floats | float = 1.0
) -> OrderTestResult:
    """Test the null hypothesis that the ads have the same CTR order in every class.

    `exposure_multipliers`, [cells], adjust the impressions for the requests that they served.
    """
    action_space = get_action_space(catalog)
    clicks_by_ad = action_space.sum_by_ad_and_class(counts.cells, counts.clicks).sum(axis=1)
    ads = np.argsort(-clicks_by_ad, kind="stable")[:MAX_COMPARED_ADS]
    strata = _tabulate_strata(action_space, counts, counts.impressions * exposure_multipliers, ads)
    z_scores = _compute_z_scores(action_space, *strata)  # [classes, ads, ads]
    statistics = np.minimum(z_scores.max(axis=0), -z_scores.min(axis=0))  # [ads, ads]
    if statistics.max(initial=0) <= 0:
        return OrderTestResult(1.0, None)
    row, column = np.unravel_index(statistics.argmax(), statistics.shape)
    comparison_count = len(ads) * (len(ads) - 1) / 2 * action_space.class_count
    p_value = min(comparison_count * erfc(statistics[row, column] / sqrt(2)) / 2, 1.0)
    pair_z_scores = z_scores[:, row, column]
    reversal = RankReversal(
        ad=int(ads[row]),
        other_ad=int(ads[column]),
        higher_in_class=int(pair_z_scores.argmax()) + 1,
        lower_in_class=int(pair_z_scores.argmin()) + 1,
    )
    return OrderTestResult(p_value, reversal if p_value < SIGNIFICANCE_LEVEL else None)


def _compute_z_scores(
    action_space: ActionSpace, class_indices: Ints, impressions: Floats, clicks: Floats
) -> Floats:
    """Return the z-score of the CTR difference of each pair of ads, as [classes, ads, ads]."""
    pair_impressions = np.maximum(impressions[:, :, None] + impressions[:, None], 1e-9)
    shares = impressions[:, :, None] / pair_impressions  # [strata, ads, ads]
    other_shares = shares.swapaxes(1, 2)
    ad_clicks, other_clicks = clicks[:, :, None], clicks[:, None]
    stratum_terms = [
        ad_clicks * other_shares - other_clicks * shares,
        (ad_clicks + other_clicks) * shares * other_shares,
        ad_clicks * other_shares**2 + other_clicks * shares**2,
    ]
    class_masks = np.arange(action_space.class_count)[:, None] == class_indices
    excess_clicks, null_variance, empirical_variance = (
        np.tensordot(class_masks, term, axes=1) for term in stratum_terms
    )
    # With few clicks, either variance estimate alone can be far too small.
    variance = np.maximum(np.maximum(null_variance, empirical_variance), 1)
    return np.asarray(excess_clicks / np.sqrt(variance))


def _tabulate_strata(
    action_space: ActionSpace, counts: Counts, exposures: Floats, ads: Ints
) -> tuple[Ints, Floats, Floats]:
    """Return each stratum's class index, and impressions and clicks as [strata, ads]."""
    cells = counts.cells
    class_indices = action_space.get_class_indices(cells)
    rows = np.flatnonzero((class_indices >= 0) & np.isin(cells.ad, ads))
    keys = encode_cell_key(
        class_indices, cells.page_class, cells.size, cells.position, cells.size_range_key
    )[rows]
    _, first_rows, stratum_indices = np.unique(keys, return_index=True, return_inverse=True)
    column_by_ad = np.zeros(action_space.catalog.ad_count, dtype=np.int64)
    column_by_ad[ads] = range(len(ads))
    table_indices = stratum_indices, column_by_ad[cells.ad[rows]]
    impressions, clicks = np.zeros((2, len(first_rows), len(ads)))
    np.add.at(impressions, table_indices, exposures[rows].clip(min=0))
    np.add.at(clicks, table_indices, counts.clicks[rows].clip(min=0))
    return class_indices[rows][first_rows], impressions, clicks
