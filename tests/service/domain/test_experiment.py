from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.domain.experiment import GroupAssigner

shares = st.floats(0, 1)


def assign_group(unit_id, share, secret=b"secret", seed=0):
    return GroupAssigner(secret, Random(seed)).assign_group(unit_id, share)


@given(st.text(min_size=1), shares, shares)
def test_raising_the_share_never_moves_a_unit_to_control(unit_id, first_share, second_share):
    low, high = (
        assign_group(unit_id, share, seed=seed)
        for seed, share in enumerate(sorted([first_share, second_share]))
    )
    assert low.unit_hash == high.unit_hash
    assert (low.group, high.group) != ("treatment", "control")


@pytest.mark.parametrize("has_unit_id", [True, False])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_treated_fraction_is_the_share(share, has_unit_id):
    assigner = GroupAssigner(b"secret", Random(0))
    unit_ids = (f"user-{index}" if has_unit_id else None for index in range(10_000))
    groups = [assigner.assign_group(unit_id, share).group for unit_id in unit_ids]
    tolerance = 3 * (share * (1 - share) / len(groups)) ** 0.5
    assert groups.count("treatment") / len(groups) == pytest.approx(share, abs=tolerance)


def test_unit_hash_depends_on_the_secret_and_never_changes():
    assert assign_group("user-1", 0.5, secret=b"other").unit_hash != 682029748991660034
    assert assign_group("user-1", 0.5).unit_hash == 682029748991660034
