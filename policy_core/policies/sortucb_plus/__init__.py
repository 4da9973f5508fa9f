"""The default policy: the paper's shared ad ranking, learned by posterior sampling.

It is an extension that the paper's theorem does not cover. See docs/sortucb-plus.md.
"""

from policy_core.policies.sortucb_plus.config import SortUcbPlusConfig
from policy_core.policies.sortucb_plus.policy import build_policy

POLICY = build_policy(SortUcbPlusConfig())

__all__ = ["POLICY", "SortUcbPlusConfig", "build_policy"]
