"""The interface of an action space. An action is a page size, a layout or the empty page."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from policy_core.actions.feasible import FeasibleActions
from policy_core.actions.scoring import PageScorer, ScoreTable
from policy_core.domain.catalog import NO_LAYOUT_CLASS, Catalog, Page
from policy_core.domain.cells import Cells, Stratum
from policy_core.domain.request import DEFAULT_REQUEST, Request
from policy_core.numeric.arrays import Floats, Ints


class ActionSpace(ABC):
    """All the pages of one catalog."""

    has_layouts: ClassVar[bool]

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @property
    @abstractmethod
    def class_count(self) -> int:
        """The length of a class axis, whose index is size - 1, or a layout's class - 1."""

    @abstractmethod
    def restrict(self, request: Request = DEFAULT_REQUEST) -> FeasibleActions:
        """Return the actions that satisfy `request`."""

    @abstractmethod
    def build_scorer(self, table: ScoreTable) -> PageScorer: ...

    def matches_page_type(self, page: Page) -> bool:
        """Return whether `page` is a layout exactly if this space consists of layouts."""
        return (page.page_class != NO_LAYOUT_CLASS) == self.has_layouts

    def get_class_indices(self, cells: Cells) -> Ints:  # [cells]
        """Return each cell's index on the class axis, or -1 if it is outside this space."""
        catalog, indices = self.catalog, self._get_unchecked_class_indices(cells)
        in_range = (indices < self.class_count) & (cells.position < catalog.max_size)
        return np.where(in_range & (cells.ad < catalog.ad_count), indices, -1)

    def sum_by_ad_and_class(self, cells: Cells, column: Floats | Ints) -> Floats:  # [ads, classes]
        """Sum `column` over positions and strata. For impressions this is the paper's N."""
        ad_count, class_count = self.catalog.ad_count, self.class_count
        class_indices = self.get_class_indices(cells)
        bins = np.where(class_indices < 0, 0, 1 + cells.ad * class_count + class_indices)
        sums = np.bincount(bins, column, 1 + ad_count * class_count)
        return sums[1:].astype(float).reshape(ad_count, class_count)

    def enumerate_cells(self, strata: Iterable[Stratum]) -> Cells:
        """Return every cell that a page of this space can occupy in `strata`, sorted by key."""
        stratum_keys = np.array(sorted({stratum.key for stratum in strata}))
        keys = self._enumerate_cell_keys().reshape(-1, 1) | stratum_keys
        return Cells(np.sort(keys, axis=None, kind="stable"))

    @abstractmethod
    def _get_unchecked_class_indices(self, cells: Cells) -> Ints: ...

    @abstractmethod
    def _enumerate_cell_keys(self) -> Ints:
        """Return the distinct cell keys, with stratum key 0."""
