"""The policy registry, keyed by policy name."""

from typing import Any

from policy_core.planning.policy import Policy
from policy_core.policies import (
    combucb1,
    mpmab_s,
    sortucb,
    sortucb_plus,
    sortucb_s,
    sortucb_sd,
    thompson,
    uniform,
)

_MODULES = (sortucb_plus, sortucb, sortucb_s, sortucb_sd, combucb1, mpmab_s, thompson, uniform)

POLICIES: dict[str, Policy[Any]] = {module.POLICY.name: module.POLICY for module in _MODULES}
DEFAULT_POLICY = sortucb_plus.POLICY.name
