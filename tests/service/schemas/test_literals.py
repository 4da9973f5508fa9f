"""The constants that `service.schemas` cannot import equal their definitions in policy_core."""

from typing import get_args

from policy_core.domain.catalog import MAX_SIZE
from policy_core.planning.plan import PHASES
from policy_core.policies import DEFAULT_POLICY, POLICIES
from service.schemas import limits
from service.schemas.base import HALF_LIFE_POLICIES, PhaseName, PolicyName
from service.schemas.slots import SlotSettings


def test_policy_names_and_default_match_the_registry():
    assert get_args(PolicyName) == tuple(POLICIES)
    assert SlotSettings(max_size=1).policy == DEFAULT_POLICY


def test_half_life_policies_match_supported_features():
    expected = {name for name in POLICIES if "half_life" in POLICIES[name].supported_features}
    assert expected == HALF_LIFE_POLICIES


def test_phase_names_and_max_size_match_policy_core():
    assert get_args(PhaseName) == tuple(PHASES)
    assert limits.MAX_SIZE == MAX_SIZE
