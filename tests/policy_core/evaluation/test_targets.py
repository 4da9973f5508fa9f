from dataclasses import replace

import numpy as np
import pytest

from policy_core.actions import get_feasible_actions
from policy_core.domain.catalog import NO_LAYOUT_CLASS, Catalog, Page
from policy_core.domain.request import Request
from policy_core.evaluation.rows import encode_placement_key
from policy_core.evaluation.targets import (
    TabularPolicy,
    build_fixed_page_target,
    build_uniform_distribution,
)

CATALOG = Catalog.from_ad_count(4, 3)
TABULAR_POLICY = TabularPolicy(
    ad=np.array([0, 1, 2, 3]),
    size=np.array([2, 2, 2, 2]),
    position=np.array([0, 0, 1, 1]),
    probability=np.array([0.8, 0.2, 0.5, 0.5]),
)
PLACEMENTS_BY_KEY = {
    int(encode_placement_key(NO_LAYOUT_CLASS, size, np.array(position))): (size, position)
    for size in (1, 2, 3)
    for position in range(size)
}


def compute_cell_probabilities(target, request):
    """Return the nonzero probabilities, keyed by (ad, size, position)."""
    distribution = target(get_feasible_actions(CATALOG, request))
    columns = distribution.ad, distribution.placement_key, distribution.probability
    return {
        (ad, *PLACEMENTS_BY_KEY[key]): probability
        for ad, key, probability in zip(*(column.tolist() for column in columns), strict=True)
        if probability
    }


@pytest.mark.parametrize(
    ("page_request", "expected"),
    [
        (Request(), {(2, 2, 0): 1, (0, 2, 1): 1}),
        (Request(exclude=(2,)), {(0, 1, 0): 1}),
        (Request(max_size=1), {(2, 1, 0): 1}),
        (Request(min_size=3), {}),
        (Request(candidates=(1, 3)), {}),
    ],
)
def test_fixed_page_is_restricted_to_the_request(page_request, expected):
    target = build_fixed_page_target([2, 0])
    assert compute_cell_probabilities(target, page_request) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("page_request", "expected"),
    [
        (Request(exclude=(0,)), {(1, 2, 0): 1, (2, 2, 1): 0.5, (3, 2, 1): 0.5}),
        (Request(max_size=1), {(0, 1, 0): 0.8, (1, 1, 0): 0.2}),
        (Request(min_size=3), {}),
    ],
)
def test_tabular_policy_is_restricted_to_the_request(page_request, expected):
    target = TABULAR_POLICY.build_distribution
    assert compute_cell_probabilities(target, page_request) == pytest.approx(expected)


def test_uniform_distribution_over_layouts_includes_the_empty_page():
    catalog = replace(CATALOG, min_size=0, layouts=(Page((0,), 1), Page((1, 2), 2), Page((3,), 1)))
    distribution = build_uniform_distribution(get_feasible_actions(catalog, Request(exclude=(3,))))
    assert (distribution.nonempty_probability, distribution.mean_size) == pytest.approx((2 / 3, 1))
