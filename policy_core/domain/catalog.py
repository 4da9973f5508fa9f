"""A slot's ads and pages. Ads are identified by index."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from policy_core.numeric.arrays import Bools, Floats, Ints
from policy_core.numeric.hashing import hash_text

MAX_SIZE = 12
NO_LAYOUT_CLASS = 0
"""The `page_class` of a page that is not a layout. Such pages are classified by size."""
NO_GROUP = -1
NO_AD = -1
"""Pads the short rows of an array of pages."""


class Page(NamedTuple):
    """Ads in display order. Layout classes are numbered from 1."""

    ads: tuple[int, ...]
    page_class: int = NO_LAYOUT_CLASS


EMPTY_PAGE = Page(())


class Pages(NamedTuple):
    """Several pages as arrays."""

    ads: Ints  # [pages, max_size], padded with NO_AD
    classes: Ints  # [pages]

    @classmethod
    def from_empty_pages(cls, page_count: int, max_size: int) -> Self:
        return cls(np.full((page_count, max_size), NO_AD), np.full(page_count, NO_LAYOUT_CLASS))

    @property
    def sizes(self) -> Ints:  # [pages]
        return np.asarray((self.ads != NO_AD).sum(axis=1))

    @property
    def class_indices(self) -> Ints:  # [pages]
        """Each page's index on a class axis: size - 1, or a layout's class - 1."""
        return np.asarray(np.where(self.classes == NO_LAYOUT_CLASS, self.sizes, self.classes) - 1)


@dataclass(frozen=True, eq=False)
class Catalog:
    """A slot's settings. Ad indices are permanent: a paused or removed ad becomes inactive."""

    active: Bools  # [ads]
    values: Floats  # [ads], the reward per click
    max_size: int
    min_size: int = 1
    cost_per_ad: float = 0.0
    horizon: int = 1_000_000
    half_life: float | None = None
    """In the caller's time unit: seconds in the service, rounds in the simulator."""
    layouts: tuple[Page, ...] | None = None
    """The only pages allowed. Each is served as listed, and only while all its ads are active."""
    groups: Ints | None = None  # [ads], numbered from 0, or NO_GROUP; None if no ad has a group
    max_per_group: int | None = None
    context_features: tuple[str, ...] = ()

    @classmethod
    def from_ad_count(cls, ad_count: int, max_size: int) -> Self:
        """Build a catalog of `ad_count` active ads with value 1."""
        return cls(np.ones(ad_count, dtype=bool), np.ones(ad_count), max_size)

    @property
    def ad_count(self) -> int:
        return len(self.active)

    @cached_property
    def active_ads(self) -> Ints:
        return np.flatnonzero(self.active)

    @cached_property
    def feature_keys(self) -> Ints:  # [features], in the order of `context_features`
        return np.array([hash_text(feature) for feature in self.context_features], dtype=np.int64)

    @cached_property
    def has_unit_values(self) -> bool:
        """Whether every ad, active or not, has value 1."""
        return bool((self.values == 1).all())

    @cached_property
    def layouts_by_ads(self) -> dict[tuple[int, ...], Page]:
        return {layout.ads: layout for layout in self.layouts or ()}

    @cached_property
    def layout_ads(self) -> Ints:  # [layouts, max_size], padded with NO_AD
        ads = np.full((len(self.layouts or ()), self.max_size), NO_AD)
        for row, layout in zip(ads, self.layouts or (), strict=True):
            row[: len(layout.ads)] = layout.ads
        return ads

    @cached_property
    def layout_classes(self) -> Ints:  # [layouts], numbered from 1
        return np.array([layout.page_class for layout in self.layouts or ()], dtype=np.int64)

    @cached_property
    def layout_sizes(self) -> Ints:  # [layouts]
        return np.array([len(layout.ads) for layout in self.layouts or ()], dtype=np.int64)
