"""One revision of a slot, and the mapping between its ads' names, indices and numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from policy_core.domain.ad_numbering import PLACEHOLDER_INDEX, AdNumbering
from policy_core.domain.catalog import NO_GROUP, NO_LAYOUT_CLASS, Catalog, Page
from policy_core.domain.cells import MAX_PAGE_CLASS
from policy_core.planning.policy import Policy
from policy_core.policies import POLICIES
from service.domain.ad import Ad
from service.domain.errors import InvalidRequestError, UnknownAdError, UnsupportedSettingError
from service.schemas import limits
from service.schemas.slots import DEFAULT_FIXED_HOLDOUT, AdSettings, SlotDefinition, SlotSettings


class SlotEntry(NamedTuple):
    """What every process knows of a slot without loading its ads."""

    id: int
    name: str
    revision: int
    policy: str
    ad_count: int


@dataclass(frozen=True, eq=False)
class Slot:
    id: int
    name: str
    revision: int
    settings: SlotSettings
    ads: tuple[Ad, ...] = ()
    """By ad index, in ascending order of number. Includes removed ads that are not yet retired."""
    classes: tuple[str, ...] = ()
    """All layout class names, including unused ones. The first is page class 1."""
    deleted: bool = False

    @cached_property
    def ad_names(self) -> list[str]:
        return [ad.name for ad in self.ads]

    @cached_property
    def ad_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.ad_names)}

    @cached_property
    def active_ad_indices(self) -> dict[str, int]:
        if self.catalog.active.all():
            return self.ad_indices
        return {ad.name: index for index, ad in enumerate(self.ads) if ad.status == "active"}

    @cached_property
    def ad_numbers(self) -> dict[str, int]:
        if self.numbering.is_identity:
            return self.ad_indices
        return dict(zip(self.ad_names[1:], self.numbering.numbers[1:].tolist(), strict=True))

    @cached_property
    def numbering(self) -> AdNumbering:
        numbers = [index if ad.number is None else ad.number for index, ad in enumerate(self.ads)]
        return AdNumbering(np.array(numbers, dtype=np.int64))

    @cached_property
    def ad_count(self) -> int:
        """The number of active and paused ads."""
        return sum(ad.status != "removed" for ad in self.ads)

    @cached_property
    def policy(self) -> Policy[Any]:
        return POLICIES[self.settings.policy]

    @cached_property
    def catalog(self) -> Catalog:
        settings = self.settings
        layouts = tuple(
            Page(
                tuple(self.ad_indices.get(name, PLACEHOLDER_INDEX) for name in layout.ads),
                self.classes.index(layout.page_class) + 1,
            )
            for layout in settings.layouts or ()
        )
        group_names = dict.fromkeys(ad.group for ad in self.ads if ad.group)
        group_indices = {name: index for index, name in enumerate(group_names)}
        groups = [group_indices[ad.group] if ad.group else NO_GROUP for ad in self.ads]
        return Catalog(
            active=np.array([ad.status == "active" for ad in self.ads], dtype=bool),
            values=np.array([ad.value for ad in self.ads], dtype=float),
            max_size=settings.max_size,
            min_size=settings.min_size,
            cost_per_ad=settings.cost_per_ad,
            horizon=settings.horizon,
            half_life=settings.half_life_s,
            layouts=layouts or None,
            groups=np.array(groups, dtype=np.int64) if group_names else None,
            max_per_group=settings.max_per_group,
            context_features=tuple(settings.context_features),
        )

    def has_ad(self, name: str) -> bool:
        """Return whether `name` is an active or paused ad."""
        return name in self.ad_indices and self.ads[self.ad_indices[name]].status != "removed"

    def get_ad(self, name: str) -> Ad:
        if not self.has_ad(name):
            raise UnknownAdError(f"slot {self.name!r} has no ad {name!r}")
        return self.ads[self.ad_indices[name]]

    def get_ad_names(self, ad_indices: Iterable[int]) -> list[str]:
        return list(map(self.ad_names.__getitem__, ad_indices))

    def get_class_name(self, page_class: int) -> str | None:
        return None if page_class == NO_LAYOUT_CLASS else self.classes[page_class - 1]

    def to_dict(self) -> dict[str, Any]:
        """Return the PUT body that defines this slot.

        Layouts with removed ads are omitted, unless all have one: null would allow every page.
        """
        settings = self.settings.model_dump()
        if layouts := settings["layouts"]:
            complete_layouts = [item for item in layouts if all(map(self.has_ad, item["ads"]))]
            settings["layouts"] = complete_layouts or layouts
        return {"ads": [ad.to_dict() for ad in self.ads if ad.status != "removed"], **settings}

    def apply_definition(self, definition: SlotDefinition) -> Self:
        """Return a copy with the settings and ads of `definition`. Other ads become removed."""
        settings = definition.settings
        if "holdout" not in definition.model_fields_set and self.settings.holdout != "auto":
            settings = settings.model_copy(update={"holdout": DEFAULT_FIXED_HOLDOUT})
        removed_ads = [ad._replace(status="removed") for ad in self.ads]
        defined_ads = [
            self._get_or_create_ad(ad.id).apply_settings(ad) for ad in definition.ad_definitions
        ]
        return self.apply_settings(settings, removed_ads + defined_ads)

    def apply_settings(self, settings: SlotSettings, changed_ads: Iterable[Ad] = ()) -> Self:
        """Return a validated copy with `settings`, and with `changed_ads` added or replaced."""
        defined_classes = (layout.page_class for layout in settings.layouts or [])
        classes = tuple(dict.fromkeys([*self.classes, *defined_classes]))
        # Updating a dict key preserves its position, so an existing ad keeps its index.
        ads = tuple({ad.name: ad for ad in (*self.ads, *changed_ads)}.values())
        slot = replace(self, settings=settings, classes=classes, ads=ads)
        _validate_change(self, slot)
        return slot

    def upsert_ad(self, name: str, settings: AdSettings) -> Self:
        """Return a copy with the ad added or updated. Unset fields keep their current values."""
        ad = self._get_or_create_ad(name)
        if self.has_ad(name):
            settings = ad.settings.model_copy(update=settings.model_dump(exclude_unset=True))
        ad = ad.apply_settings(settings)._replace(is_automatic=False)
        return self.apply_settings(self.settings, [ad])

    def add_automatic_ads(self, names: Iterable[str]) -> Self:
        """Return a copy with ads that requests named. A removed one keeps its value and group."""
        ads = [
            self._get_or_create_ad(name)._replace(status="active", is_automatic=True)
            for name in names
        ]
        return self.apply_settings(self.settings, ads)

    def remove_ads(self, names: Iterable[str]) -> Self:
        """Return a copy with the ads marked as removed."""
        ads = [self.get_ad(name)._replace(status="removed") for name in names]
        return self.apply_settings(self.settings, ads)

    def _get_or_create_ad(self, name: str) -> Ad:
        return (
            self.ads[self.ad_indices[name]] if name in self.ad_indices else Ad(name, 1.0, "active")
        )


def _validate_change(old: Slot, new: Slot) -> None:
    if new.ad_count > limits.MAX_ADS:
        raise InvalidRequestError(f"a slot has at most {limits.MAX_ADS} ads")
    if len(new.classes) > MAX_PAGE_CLASS:
        raise InvalidRequestError(
            f"a slot has at most {MAX_PAGE_CLASS} classes, including unused ones: reuse a name"
        )
    # Before its first revision, a slot has the settings of its definition.
    old_layouts = {tuple(layout.ads) for layout in old.settings.layouts or () if old.revision}
    for layout in new.settings.layouts or ():
        absent_ads = [name for name in layout.ads if not new.has_ad(name)]
        if absent_ads and tuple(layout.ads) not in old_layouts:
            raise InvalidRequestError(
                f"a layout contains ad {absent_ads[0]!r}, which is not in ads"
            )
    if _measure_body(new) > limits.MAX_BODY_BYTES and _measure_body(new) > _measure_body(old):
        raise InvalidRequestError(f"a slot's definition has at most {limits.MAX_BODY_BYTES} bytes")
    # Paused ads are validated as if active, so that resuming one never fails validation.
    is_present = np.array([ad.status != "removed" for ad in new.ads], dtype=bool)  # [ads]
    if message := new.policy.find_incompatibility(replace(new.catalog, active=is_present)):
        raise UnsupportedSettingError(message)


def _measure_body(slot: Slot) -> int:
    return len(msgspec.json.encode(slot.to_dict()))
