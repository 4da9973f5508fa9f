"""Map a slot's cells to the arms and shared effects of a design."""

from typing import NamedTuple

import numpy as np

from policy_core.actions import get_action_space
from policy_core.domain.catalog import MAX_SIZE, NO_LAYOUT_CLASS, Catalog
from policy_core.domain.cells import MAX_PAGE_CLASS, Cells, Segment, Stratum
from policy_core.evidence.weighting import Evidence
from policy_core.model.config import DesignConfig
from policy_core.model.design import Design, build_design
from policy_core.model.segments import assign_segments
from policy_core.numeric.arrays import Floats, Ints, sum_by_bin


class DesignIndex(NamedTuple):
    design: Design
    signature: tuple[int, ...]
    """Designs with equal signatures have the same shared effects, in the same order."""
    segments: list[Segment]
    """The size ranges that have an effect of their own in the slot's randomized traffic."""
    reference_segment_index: int
    """The one of those with most impressions, to which the multipliers are relative."""
    ad_count: int
    ad_indices: Ints  # [cells]
    arm_indices: Ints  # [cells], into a flattened [classes, ads]
    class_indices: Ints  # [cells]
    class_columns: Ints  # [2, cells], into `design.class_effect_indices`: position, segment
    effect_indices: Ints  # [2, cells], the same two as indices of shared effects

    @property
    def arm_shape(self) -> tuple[int, int]:  # classes, ads
        return len(self.design.class_features), self.ad_count

    def sum_by_arm(self, values: Floats) -> Floats:  # [cells] -> [classes, ads]
        return sum_by_bin(self.arm_indices, values, self.arm_shape)

    def compute_log_ctrs(self, ad_effects: Floats, shared_effects: Floats) -> Floats:  # [cells]
        """Sum each cell's ad effect, position effect and segment effect."""
        position_indices, segment_indices = self.effect_indices
        return np.asarray(
            ad_effects.ravel()[self.arm_indices]
            + shared_effects[position_indices]
            + shared_effects[segment_indices]
        )


def build_design_index(evidence: Evidence, catalog: Catalog, config: DesignConfig) -> DesignIndex:
    """Choose the design that covers `catalog` and the cells of `evidence`, and index the cells."""
    cells = evidence.cells
    is_ranked = cells.page_class == NO_LAYOUT_CLASS
    cell_codes = np.where(is_ranked, cells.size, MAX_SIZE + cells.page_class)
    class_codes, class_sizes = _list_classes(cell_codes, cells, catalog)
    segments = assign_segments(evidence, config.max_segment_count)
    design = build_design(tuple(class_codes), tuple(class_sizes), segments.segment_count, config)
    index_by_code = np.zeros(max(class_codes) + 1, dtype=np.int64)
    index_by_code[class_codes] = range(len(class_codes))
    class_indices = index_by_code[cell_codes]
    ad_count = max(catalog.ad_count, int(cells.ad.max(initial=0)) + 1)
    class_columns = np.stack([cells.position, max(class_sizes) + segments.indices])
    class_offsets = class_indices * design.class_effect_indices.shape[1]
    return DesignIndex(
        design=design,
        signature=(len(class_codes), *class_codes, *class_sizes, *segments.signature),
        segments=[Stratum.from_key(key).segment for key in segments.segment_keys],
        reference_segment_index=segments.reference_index,
        ad_count=ad_count,
        ad_indices=cells.ad,
        arm_indices=class_indices * ad_count + cells.ad,
        class_indices=class_indices,
        class_columns=class_columns,
        effect_indices=design.class_effect_indices.take(class_offsets + class_columns),
    )


def _list_classes(cell_codes: Ints, cells: Cells, catalog: Catalog) -> tuple[list[int], list[int]]:
    """Return each class's code and number of positions, the catalog's classes first."""
    action_space = get_action_space(catalog)
    size_by_code = np.zeros(MAX_SIZE + MAX_PAGE_CLASS + 1, dtype=np.int64)
    np.maximum.at(size_by_code, cell_codes, cells.size)
    catalog_codes = np.arange(1, action_space.class_count + 1)
    if action_space.has_layouts:
        catalog_codes += MAX_SIZE
        np.maximum.at(size_by_code, MAX_SIZE + catalog.layout_classes, catalog.layout_sizes)
    else:
        size_by_code[catalog_codes] = catalog_codes
    is_historical = size_by_code > 0
    is_historical[catalog_codes] = False
    codes = np.append(catalog_codes, np.flatnonzero(is_historical))
    return codes.tolist(), np.maximum(size_by_code[codes], 1).tolist()
