"""The `slot_history` value of an export's first row: a slot's settings and ads by revision.

The encoded field names and their order are part of the export format.
"""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple, Self

import msgspec
import numpy as np

from policy_core.domain.catalog import NO_GROUP, Catalog, Page
from policy_core.numeric.arrays import Bools, Floats, Ints
from service.domain.errors import UserError

FORMAT_VERSION = 2
"""Format 1 lacks the fields that have defaults, and has no control pages."""

_get_revision = attrgetter("revision")


class RevisionSettings(msgspec.Struct, omit_defaults=True):
    """The settings that evaluation needs, in effect from `revision` until the next entry."""

    revision: int
    min_size: int
    max_size: int
    cost_per_ad: float
    horizon: int
    layouts: list[tuple[tuple[int, ...], int]] | None
    """The ad indices and the page class of each layout."""
    max_per_group: int | None = None
    context_features: tuple[str, ...] = ()


class AdChange(msgspec.Struct, array_like=True):
    revision: int
    ad_index: int
    value: float
    is_active: bool
    group: str | None = None


class AdStates(NamedTuple):
    active: Bools  # [ads]
    values: Floats  # [ads]
    groups: Ints  # [ads]


class SlotHistory(msgspec.Struct):
    format_version: int = msgspec.field(name="format")
    slot_name: str = msgspec.field(name="slot")
    open_decision_count: int = msgspec.field(name="open_decisions")
    ad_names: list[str] = msgspec.field(name="ads")
    class_names: list[str] = msgspec.field(name="classes")
    revision_settings: list[RevisionSettings] = msgspec.field(name="terms")
    """Sorted by revision."""
    ad_changes: list[AdChange] = msgspec.field(name="changes")
    """Sorted by revision."""

    @classmethod
    def from_column_values(cls, values: list[str], source_name: str) -> Self:
        """Decode the only one of the distinct `values` of a `slot_history` column."""
        if len(values) != 1:
            raise UserError(
                f"{source_name} has {len(values)} slot_history values, expected the one in an "
                "export's first row. Keep that row when filtering, and do not concatenate exports"
            )
        try:
            history = msgspec.json.decode(values[0], type=cls)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{source_name}: slot_history is corrupt or truncated: {error}"
            ) from None
        if history.format_version > FORMAT_VERSION:
            raise UserError(
                f"{source_name} was exported by a later release of sortucb: slot_history has "
                f"format {history.format_version}, expected at most {FORMAT_VERSION}"
            )
        return history

    def get_settings(self, revision: int) -> RevisionSettings:
        stop = bisect_right(self.revision_settings, revision, key=_get_revision)
        return self.revision_settings[max(stop - 1, 0)]

    def iterate_ad_states(self, revisions: set[int]) -> Iterator[tuple[int, AdStates]]:
        """Yield `revisions` ascending, each with the ads' states. The arrays are reused."""
        ad_count, start = len(self.ad_names), 0
        states = AdStates(np.zeros(ad_count, bool), np.ones(ad_count), np.full(ad_count, NO_GROUP))
        group_indices: dict[str, int] = {}
        for revision in sorted(revisions):
            stop = bisect_right(self.ad_changes, revision, key=_get_revision)
            for change in self.ad_changes[start:stop]:
                ad, group = change.ad_index, change.group
                states.active[ad], states.values[ad] = change.is_active, change.value
                if change.is_active:
                    states.groups[ad] = (
                        group_indices.setdefault(group, len(group_indices)) if group else NO_GROUP
                    )
            start = stop
            yield revision, states

    def build_catalog(self, revisions: set[int]) -> Catalog:
        """Return the union of the ads and sizes of `revisions`, and the last one's other fields."""
        ever_active_mask = np.zeros(len(self.ad_names), dtype=bool)
        for _, states in self.iterate_ad_states(revisions):
            ever_active_mask |= states.active
        logged_settings = [self.get_settings(revision) for revision in sorted(revisions)]
        latest = logged_settings[-1]
        return Catalog(
            ever_active_mask,
            states.values,
            max_size=max(settings.max_size for settings in logged_settings),
            min_size=min(settings.min_size for settings in logged_settings),
            cost_per_ad=latest.cost_per_ad,
            horizon=self.revision_settings[-1].horizon,
            layouts=tuple(Page(*layout) for layout in latest.layouts) if latest.layouts else None,
            groups=states.groups if (states.groups != NO_GROUP).any() else None,
            max_per_group=latest.max_per_group,
        )
