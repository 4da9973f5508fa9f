"""Directions in which nested blocks trade an effect with little or no change of the likelihood.

An ad's main effect can rise while its effect under every device falls. Only the priors resolve such
a direction, so a diagonally preconditioned solver barely moves along it. The solver gets these
directions as a second, coarse level of its preconditioner.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy import sparse

from policy_core.model.request.design import Block, build_factor
from policy_core.model.request.state import BlockKind, Term
from policy_core.numeric.arrays import Bools, Floats, Ints

_PARENT_KINDS: dict[BlockKind, BlockKind] = {
    "intercept": "overall",
    "size_slope": "cell_size_slope",
    "page_class": "cell_class",
    "ad": "cell_ad",
    "cell_ad_class": "cell_ad",
    "cell_ad": "overall",
    "request_type": "overall",
}


def build_nesting_directions(
    blocks: list[Block], design: sparse.csr_array, coefficient_count: int
) -> sparse.csr_array:  # [directions, coefficients]
    """Each direction is 1 at a parent coefficient, and -1 at the coefficients nested in it.

    `design` is the matrix of `blocks` alone, with one entry per block in each row.
    """
    coefficients = design.indices.reshape(-1, len(blocks))  # [rows, blocks]
    is_kept = [block.is_kept for block in blocks]
    example_rows = list(map(_find_example_rows, blocks, is_kept, strict=True))
    directions: list[Ints] = []
    columns: list[Ints] = []
    signs: list[Floats] = []
    direction_count = 0
    for child, parent in _list_nested_blocks(blocks):
        rows = example_rows[child][is_kept[parent][example_rows[child]]]
        parents = build_factor(coefficients[rows, parent])
        parent_count = len(parents.keys)
        directions += direction_count + parents.indices, direction_count + np.arange(parent_count)
        columns += coefficients[rows, child], parents.keys
        signs += np.full(len(rows), -1, np.float32), np.ones(parent_count, np.float32)
        direction_count += parent_count
    indices = np.concatenate(directions, dtype=np.int32), np.concatenate(columns, dtype=np.int32)
    return sparse.csr_array((np.concatenate(signs), indices), (direction_count, coefficient_count))


def _find_example_rows(block: Block, is_kept: Bools) -> Ints:
    """Return one row for each coefficient of `block` that has any."""
    rows = np.flatnonzero(is_kept)
    rows_by_coefficient = np.full(block.size, -1)
    rows_by_coefficient[block.compute_coefficient_indices()[rows]] = rows
    return np.asarray(rows_by_coefficient[rows_by_coefficient >= 0])


def _list_nested_blocks(blocks: list[Block]) -> Iterator[tuple[int, int]]:
    """Yield the indices of each block and of a block that it refines."""
    indices = {(block.kind, block.term): index for index, block in enumerate(blocks)}
    for (kind, term), index in indices.items():
        parents: list[tuple[BlockKind, Term]] = []
        if len(term) == 2:
            parents += [(kind, (feature,)) for feature in term]
        if kind in _PARENT_KINDS:
            parents.append((_PARENT_KINDS[kind], ()))
        if kind in ("ad", "page_class"):
            parents.append(("intercept", term))
        yield from ((index, indices[parent]) for parent in parents if parent in indices)
