import pytest

from policy_core.domain.request import Request, resolve_eligibility


@pytest.mark.parametrize(
    ("candidates", "exclude", "expected"),
    [
        (None, None, Request(1, 3)),
        (None, ["c", "unknown", "a", "c"], Request(1, 3, exclude=(0, 5))),
        (["c", "a", "c"], None, Request(1, 3, candidates=(0, 5))),
        (["c", "unknown", "b", "a"], ["b"], Request(1, 3, candidates=(0, 5))),
        ([], None, Request(1, 3, candidates=())),
    ],
)
def test_names_resolve_to_sorted_distinct_active_ads(candidates, exclude, expected):
    assert resolve_eligibility({"a": 0, "b": 2, "c": 5}, 1, 3, candidates, exclude) == expected
