"""The stored states of the paper's policies.

A change to these structs, or to one nested in them, needs a new tag and a migration.
"""

from policy_core.evidence.state import DelayState
from policy_core.numeric.arrays import Ints
from policy_core.planning.state import StateSchema, StateStruct, VersionedState
from policy_core.policies.ucb import migrations
from policy_core.policies.ucb.arms import ArmOffset
from policy_core.policies.ucb.bound_validation import BoundState
from policy_core.policies.ucb.ranking import EliminationState


class SortUcbState(VersionedState, tag=2, frozen=True):
    """The state of `sortucb` and `sortucb-s`."""

    bounds: BoundState
    elimination: EliminationState
    arm_offsets: list[ArmOffset] | None
    """None until the UCB phase first starts."""


class LayoutEliminationState(StateStruct, frozen=True):
    """The progress of Algorithm 3. Page indices refer to the layouts whose ads are all active."""

    layout_checksum: int
    """The CRC-32 of those layouts."""
    dominator_indices: Ints  # [pages]; the paper's G is the set of pages that map to themselves
    ads_to_sort: list[int]
    explored_pages: list[int]
    """Empty in the UCB phase."""


class SortUcbSdState(VersionedState, tag=2, frozen=True):
    """The state of `sortucb-sd`."""

    bounds: BoundState
    elimination: LayoutEliminationState
    explored_arms: list[tuple[int, int]]
    """The (class index, ad) arms to reset when the UCB phase first starts."""
    arm_offsets: list[ArmOffset] | None
    """None until the UCB phase first starts."""


class Ucb1State(VersionedState, tag=2, frozen=True):
    """The state of `combucb1` and `mpmab-s`."""

    delay: DelayState


SORTUCB_STATE_SCHEMA = StateSchema(SortUcbState, {1: migrations.migrate_sortucb_state_v1})
SORTUCB_SD_STATE_SCHEMA = StateSchema(SortUcbSdState, {1: migrations.migrate_sortucb_sd_state_v1})
UCB1_STATE_SCHEMA = StateSchema(Ucb1State, {1: migrations.migrate_ucb1_state_v1})
