from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy_core.domain.catalog import EMPTY_PAGE, Catalog, Page
from policy_core.domain.request import Request
from policy_core.planning.request_validation import (
    UnsatisfiableRulesError,
    UnsupportedRequestError,
    find_rule_conflict,
    validate_request,
)
from policy_core.policies import POLICIES
from tests.policy_core.builders import enumerate_feasible_pages
from tests.policy_core.planning.strategies import (
    CONTEXTS,
    catalogs_with_groups,
    enumerate_allowed_pages,
    requests_with_features,
)

CATALOG = replace(Catalog.from_ad_count(4, 3), groups=np.array([0, 0, 0, 1]), max_per_group=1)


@settings(max_examples=200)
@given(catalogs_with_groups(), st.data())
def test_rules_conflict_exactly_if_they_leave_no_page(catalog, data):
    request = data.draw(requests_with_features(catalog))
    has_no_page = enumerate_allowed_pages(catalog, request) == [EMPTY_PAGE]
    needs_page = request.pinned or EMPTY_PAGE not in enumerate_feasible_pages(catalog, request)
    assert bool(find_rule_conflict(catalog, request)) == bool(has_no_page and needs_page)


@pytest.mark.parametrize(
    ("catalog", "page_request", "message"),
    [
        (CATALOG, Request(max_size=1, pinned=(0, 3)), "pinned has 2 ads, but max_size is 1"),
        (CATALOG, Request(pinned=(3, 3)), r"pinned\[1\] repeats"),
        (CATALOG, Request(exclude=(3,), pinned=(3,)), r"pinned\[0\] is not eligible"),
        (CATALOG, Request(pinned=(0, 1)), "2 ads of one group, but max_per_group is 1"),
        (CATALOG, Request(min_size=3), "max_per_group 1 leaves no page of at least 3"),
        (replace(CATALOG, layouts=(Page((0, 3), 1),)), Request(pinned=(3,)), "no layout"),
    ],
)
def test_the_error_names_the_rule(catalog, page_request, message):
    with pytest.raises(UnsatisfiableRulesError, match=message):
        validate_request(POLICIES["sortucb-plus"], catalog, page_request)


@pytest.mark.parametrize(
    ("fields", "name", "supporting_policies"),
    [
        ({"values": (2.0,)}, "value", {"thompson"}),
        ({"pinned": (0,)}, "pinned", {"thompson"}),
        ({"predicted_ctrs": (0.1,)}, "predicted_ctr", set()),
        ({"context": CONTEXTS[0]}, "context_features", set()),
    ],
)
@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_a_policy_refuses_a_field_that_it_cannot_use(policy, fields, name, supporting_policies):
    request = Request(candidates=(0,), **fields)
    if policy.name in {"sortucb-plus", "uniform", *supporting_policies}:
        assert validate_request(policy, CATALOG, request) is None
    else:
        with pytest.raises(UnsupportedRequestError, match=f"policy {policy.name} .*{name}: it"):
            validate_request(policy, CATALOG, request)
