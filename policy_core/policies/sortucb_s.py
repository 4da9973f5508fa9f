"""SortUCB-s: Algorithm 1, with the order of the top L ads learned on pages of L // 2 ads."""

from dataclasses import replace
from functools import partial

from policy_core.policies import sortucb

POLICY = replace(sortucb.POLICY, name="sortucb-s", plan=partial(sortucb.build_plan, size_divisor=2))
