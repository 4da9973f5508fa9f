"""Tests of logged propensities against the logged rows. None depends on clicks.

With true propensities, a cell's sum of inverse propensities has the expectation n, the number of
decisions that could show it. The decisions that allowed its ad and size are an upper bound on n. A
sum above that bound is evidence of false propensities; a sum below it may be unlogged eligibility.
"""

from typing import NamedTuple, Self

import numpy as np

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError, SizeConditionalPropensityError
from policy_core.evaluation.rows import AggregatedRows, hash_pages
from policy_core.numeric.arrays import Floats, Ints

SIGNIFICANCE_LEVEL = 1e-3
"""For the whole log."""
PROPENSITY_TOLERANCE = 0.05
"""The relative error allowed for rounded or simulated propensities."""
_PREFIX = "the propensities are inconsistent with the log"
_DEFINITION = "A propensity is the probability of that ad at that position on a page of that size"


class _CellSums(NamedTuple):
    """Sums for each distinct cell or, in a log aggregated by page, each distinct page."""

    ad: Ints  # [cells], the first ad of a page
    size: Ints  # [cells]
    position: Ints  # [cells]
    placement_key: Ints  # [cells]
    row_count: Floats  # [cells]
    weight_sum: Floats  # [cells], of inverse propensities
    min_weight: Floats  # [cells]
    max_weight: Floats  # [cells]

    @classmethod
    def from_rows(cls, rows: AggregatedRows) -> Self:
        keys = hash_pages(np.column_stack([rows.placement_key[:, 0], hash_pages(rows.ad)]))
        order = keys.argsort()
        order = order[rows.size[order] > 0]
        _, starts = np.unique(keys[order], return_index=True)
        first = order[starts]
        return cls(
            rows.ad[first, 0],
            rows.size[first],
            rows.position[first, 0],
            rows.placement_key[first, 0],
            np.add.reduceat(rows.row_count[order], starts).astype(float),
            np.add.reduceat(rows.inverse_propensity_sum[order], starts),
            np.minimum.reduceat(rows.min_inverse_propensity[order], starts),
            np.maximum.reduceat(rows.max_inverse_propensity[order], starts),
        )

    def sum_propensities(self, position: int) -> Floats:  # [max size + 1]
        """Sum the harmonic mean propensities of the cells at `position`, by size."""
        propensities = self.row_count / self.weight_sum * (self.position == position)
        return np.asarray(np.bincount(self.size, propensities))


def require_consistent_propensities(log: AggregatedLog) -> None:
    """Raise `EstimationError` if a cell has significantly more rows than its propensities allow."""
    cells = _CellSums.from_rows(log.rows)
    if not len(cells.ad):
        return
    decision_counts = _count_eligible_decisions(log, cells)
    bounds = decision_counts * (1 + PROPENSITY_TOLERANCE)
    # The second test truncates the weights, so that one large weight cannot hide an excess.
    log_p_values = np.minimum(
        _bound_log_p_value(cells.weight_sum, bounds, cells.max_weight),
        _bound_log_p_value(cells.row_count * cells.min_weight, bounds, cells.min_weight),
    )
    if log.granularity == "cell":
        log_p_values = np.minimum(log_p_values, _bound_log_p_values_by_ad(cells, bounds))
    # Bonferroni's correction. A cell of propensity p stands for up to 1/p cells without rows.
    test_counts = 3 * np.maximum(len(cells.ad), cells.max_weight * log.catalog.max_size)
    is_significant = log_p_values + np.log(test_counts) < np.log(SIGNIFICANCE_LEVEL)
    if is_significant.any():
        excess_rows = cells.row_count * (1 - bounds / cells.weight_sum)
        index = int(np.where(is_significant, excess_rows, -np.inf).argmax())
        raise EstimationError(_describe_excess(log, cells, decision_counts, index))
    if log.granularity == "cell" and len(log.requests) == 1:
        _reject_sequential_propensities(cells)


def reject_overstated_propensities(log: AggregatedLog) -> None:
    """Given low coverage, raise `EstimationError` if the propensities fit a known mistake."""
    rows = log.rows
    main_request = np.bincount(rows.request_index, rows.row_count).argmax()
    rows = rows[rows.request_index == main_request]
    totals = _CellSums.from_rows(rows).sum_propensities(position=0)
    sizes = totals.nonzero()[0]
    if not len(sizes):
        return
    size_shares = np.bincount(rows.size, rows.decision_count)[sizes] / rows.decision_count.sum()

    def matches_totals(expected: Floats | Ints | float) -> bool:
        return np.allclose(totals[sizes], expected, rtol=2 * PROPENSITY_TOLERANCE)

    if len(sizes) > 1 and matches_totals(1.0):
        raise SizeConditionalPropensityError(
            f"{_PREFIX}: they sum to 1 within each size, so they omit the probability of the size"
        )
    is_inclusion = matches_totals(sizes) or matches_totals(sizes * size_shares)
    if log.granularity == "cell" and sizes[-1] > 1 and is_inclusion:
        raise EstimationError(
            f"{_PREFIX}: those of one position sum to {totals.sum():.3g}, not 1, so more decisions "
            "cannot help. They appear to be the probability that the ad is anywhere on the page, "
            f"k/n, where 1/n is expected. {_DEFINITION}. If instead each request allowed only "
            "some ads, the log needs their candidates"
        )


def _bound_log_p_value(weight_sum: Floats, expected_sum: Floats, max_weight: Floats) -> Floats:
    """Chernoff's upper tail bound for a sum of terms in [0, `max_weight`], also if adaptive."""
    excess_sum = np.maximum(weight_sum, expected_sum)
    divergence = excess_sum * np.log(excess_sum / expected_sum) - excess_sum + expected_sum
    return np.asarray(-divergence / max_weight)


def _bound_log_p_values_by_ad(cells: _CellSums, bounds: Floats) -> Floats:  # [cells]
    """Pool each ad's cells, which gains power: an ad has at most one row per decision."""
    _, ad_index = np.unique(cells.ad, return_inverse=True)
    max_weights, max_bounds = np.zeros((2, ad_index.max() + 1))
    np.maximum.at(max_weights, ad_index, cells.max_weight)
    np.maximum.at(max_bounds, ad_index, bounds)
    weight_sums = np.asarray(np.bincount(ad_index, cells.weight_sum), dtype=float)
    placement_count = len(np.unique(cells.placement_key))
    return _bound_log_p_value(weight_sums, max_bounds * placement_count, max_weights)[ad_index]


def _count_eligible_decisions(log: AggregatedLog, cells: _CellSums) -> Floats:  # [cells]
    """Bound the decisions that allowed each cell: those that allowed its ad, or its size."""
    rows = log.rows
    by_ad, by_size = np.zeros(log.catalog.ad_count), np.zeros(cells.size.max() + 1)
    for feasible, indices in log.group_by_request():
        decision_count = rows.decision_count[indices].sum()
        by_ad[feasible.ads] += decision_count
        by_size[feasible.sizes.start : feasible.sizes.stop] += decision_count
    counts = np.minimum(by_ad[cells.ad], by_size[cells.size])
    # In a sample of rows, a position can have more rows than the mean over the positions.
    sampling_ratio = np.bincount(cells.position, cells.row_count) / log.decision_count
    return np.asarray(np.maximum(counts * np.maximum(sampling_ratio[cells.position], 1), 1))


def _describe_excess(
    log: AggregatedLog, cells: _CellSums, decision_counts: Floats, index: int
) -> str:
    ratios = cells.weight_sum / decision_counts  # [cells]
    ad_name, size, row_count = (
        log.ad_names[cells.ad[index]],
        cells.size[index],
        cells.row_count[index],
    )
    subject = f"ad {ad_name!r} at position {cells.position[index] + 1} of {size}"
    cause = f"They may be scores, or those of another policy. {_DEFINITION}"
    is_same_size = cells.size == size
    if log.granularity == "page":
        subject = f"a page of size {size} that starts with ad {ad_name!r}"
        cause = "A page_propensity is the probability with which the logging policy chose that page"
    elif size > 1 and np.quantile(ratios[is_same_size], 0.25) > 1.25:
        cause = f"They appear to be those of whole pages, which is a page_propensity. {_DEFINITION}"
    elif np.ptp([cells.min_weight[is_same_size], cells.max_weight[is_same_size]]) == 0:
        cause = "The logger appears to write a constant, such as 1/n, but the ads are not uniform"
    expected_count = decision_counts[index] / cells.min_weight[index]
    if expected_count >= row_count:
        expected_count = row_count / ratios[index]
    return (
        f"{_PREFIX}: {subject} has {row_count:,.0f} rows, where they imply at most "
        f"{expected_count:,.1f}. {cause}"
    )


def _reject_sequential_propensities(cells: _CellSums) -> None:
    """Reject constant propensities that sum to 1 at position 1, and to more at the last one."""
    if (cells.max_weight > cells.min_weight * (1 + PROPENSITY_TOLERANCE)).any():
        return
    if abs(cells.sum_propensities(position=0).sum() - 1) > PROPENSITY_TOLERANCE / 2:
        return
    size = int(cells.size.max())
    first_ads, last_ads = (
        set(cells.ad[(cells.size == size) & (cells.position == position)].tolist())
        for position in (0, size - 1)
    )
    ratio = cells.sum_propensities(size - 1)[size] / max(cells.sum_propensities(0)[size], 1e-300)
    if first_ads == last_ads and ratio > 1 + 2 * PROPENSITY_TOLERANCE:
        raise EstimationError(
            f"{_PREFIX}: those of position {size} sum to {ratio:.3g} times those of position 1. "
            f"They appear to be conditional on the ads above. {_DEFINITION}; the product of a "
            "page's conditional probabilities is its page_propensity"
        )
