"""The design matrix of the shared effects: a linear model with independent Gaussian coefficients.

A shared effect belongs to one class, and is either a position effect or a segment effect (one for
each requested size range and source of traffic). A cell's log CTR has one effect of each kind.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from policy_core.domain.catalog import MAX_SIZE
from policy_core.model.config import DesignConfig
from policy_core.numeric.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Design:
    """The model's classes are those of the catalog, then any that occur only in the counts."""

    class_features: Floats  # [classes, 2]: 1, and the centered log size
    class_effect_indices: Ints  # [classes, class effects]: the positions, then the segments
    position_effect_indices: Ints  # [classes, positions]; positions past the end repeat the last
    segment_effect_indices: Ints  # [classes, segments]
    matrix: Floats  # [shared effects, coefficients]
    prior_mean: Floats  # [shared effects]
    is_position_deviation: Bools  # [coefficients], true where the scale is learned


@lru_cache(maxsize=16)
def build_design(
    class_codes: tuple[int, ...],
    class_sizes: tuple[int, ...],
    segment_count: int,
    config: DesignConfig,
) -> Design:
    """Build the design. A class code is a page size, or `MAX_SIZE` plus a layout class."""
    sizes, class_count = np.array(class_sizes), len(class_codes)
    class_indices = np.arange(class_count).repeat(sizes)  # [position effects]
    position_effect_count = len(class_indices)
    offsets = sizes.cumsum() - sizes
    positions = np.arange(position_effect_count) - offsets[class_indices]
    log_sizes = np.log(sizes) - np.log(sizes).mean()
    squared_log_sizes = log_sizes**2 - (log_sizes**2).mean()
    log_positions = np.log1p(positions)
    log_positions -= (np.bincount(class_indices, log_positions) / sizes)[class_indices]

    trend_columns = [
        np.full(position_effect_count, config.intercept_scale),
        log_sizes[class_indices] * config.size_slope_scale,
        squared_log_sizes[class_indices] * config.size_curvature_scale,
        log_positions * config.position_slope_scale,
        _build_class_columns(np.array(class_codes), config)[class_indices],
    ]
    deviations = np.eye(sizes.max())[positions]
    if position_effect_count <= config.max_class_deviation_count:
        deviations = np.column_stack([deviations, np.eye(position_effect_count)])
    deviations -= (np.add.reduceat(deviations, offsets) / sizes[:, None])[class_indices]
    position_block = np.column_stack([*trend_columns, deviations])
    segment_block = np.tile(np.eye(segment_count) * config.segment_scale, (class_count, 1))
    segment_effect_count = len(segment_block)
    coefficient_count = position_block.shape[1] + segment_count
    matrix = np.zeros((position_effect_count + segment_effect_count, coefficient_count))
    matrix[:position_effect_count, segment_count:] = position_block
    matrix[position_effect_count:, :segment_count] = segment_block

    size_means = config.size_slope_mean * log_sizes + config.size_curvature_mean * squared_log_sizes
    position_means = size_means[class_indices] + config.position_slope_mean * log_positions
    position_indices = offsets[:, None] + np.minimum(np.arange(MAX_SIZE), sizes[:, None] - 1)
    segment_indices = np.arange(position_effect_count, len(matrix)).reshape(class_count, -1)
    first_deviation_index = coefficient_count - deviations.shape[1]
    return Design(
        class_features=np.column_stack([np.ones(class_count), log_sizes]),
        class_effect_indices=np.hstack([position_indices[:, : sizes.max()], segment_indices]),
        position_effect_indices=position_indices,
        segment_effect_indices=segment_indices,
        matrix=matrix,
        prior_mean=np.append(position_means, np.zeros(segment_effect_count)),
        is_position_deviation=np.arange(coefficient_count) >= first_deviation_index,
    )


def _build_class_columns(codes: Ints, config: DesignConfig) -> Floats:  # [classes, coefficients]
    """Size effects follow a random walk over log size; layout class effects are independent."""
    is_size = codes <= MAX_SIZE
    sizes = np.arange(2, codes[is_size].max(initial=1) + 1)
    root_log_steps = np.sqrt(np.log(sizes / (sizes - 1)))
    random_walk = (codes[:, None] >= sizes) * config.size_random_walk_scale * root_log_steps
    layout_columns = np.eye(len(codes))[:, ~is_size] * config.layout_class_scale
    return np.column_stack([random_walk * is_size[:, None], layout_columns])
