"""A batch of decision changes as signed arrays, from which the statistics in SQL are summed.

A change contributes its new value with sign 1 and its old value with sign -1. So every sum,
including a sum of squares, equals the sum over the latest value of each decision.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np
from msgspec.structs import astuple
from numpy.typing import DTypeLike, NDArray

from policy_core.domain.ad_numbering import AD_FIELD_COUNT
from policy_core.domain.cells import encode_cell_key
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Floats, Ints
from service.domain.counters import get_stratum_key
from service.domain.decision import Decision

DAY_MS = 86_400_000
_REQUEST_FIELDS = ["bids" if name == "values" else name for name in Request._fields]


def transpose_decisions(decisions: Sequence[Decision]) -> dict[str, Sequence[Any]]:
    """Return each field of one or more `decisions` and of their requests as a column, by name.

    `Request.values` is named `bids`.
    """
    fields = _transpose_rows(Decision.__struct_fields__, map(astuple, decisions))
    fields |= _transpose_rows(_REQUEST_FIELDS, fields.pop("request"))
    return fields


def _transpose_rows(
    names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> dict[str, Sequence[Any]]:
    # `zip(*rows)` would keep an iterator per row alive, which triggers the garbage collector.
    values = list(chain.from_iterable(rows))
    return {name: values[index :: len(names)] for index, name in enumerate(names)}


class Outcomes:
    """What each decision showed and earned, following `shown`. Requires `Decision.values`."""

    def __init__(self, changes: Sequence[tuple[Decision | None, Decision]]) -> None:
        inserted = [new for old, new in changes if old is None]
        updates = [(old, new) for old, new in changes if old is not None]
        self.decisions = [*inserted, *chain.from_iterable(updates)]
        """The inserted decisions, then the old and the new value of each update."""
        self.inserted_count = len(inserted)
        self.fields = transpose_decisions(self.decisions)
        self.signs: Ints = np.ones(len(self.decisions), dtype=np.int64)  # [decisions]
        self.signs[len(inserted) :: 2] = -1
        self.slot_ids: Ints = self.build_column("slot_id")  # [decisions]
        self.served_at: Ints = self.build_column("served_at")  # [decisions]
        self.days = self.served_at // DAY_MS  # [decisions]

        self.feedback_indices = [
            index for index, clicked in enumerate(self.fields["clicked"]) if clicked is not None
        ]
        """The decisions that have any feedback."""
        pages = list(self.fields["ads"])
        for index in self.feedback_indices:
            if (shown := self.decisions[index].shown) is not None:
                pages[index] = shown
        self.sizes: Ints = np.fromiter(map(len, pages), np.int64, len(pages))  # [decisions]
        starts = self.sizes.cumsum() - self.sizes  # [decisions]
        self.ads: Ints = np.fromiter(chain.from_iterable(pages), np.int64)  # [impressions]
        self.decision_indices = np.arange(len(pages)).repeat(self.sizes)  # [impressions]
        self.positions = np.arange(len(self.ads)) - starts[self.decision_indices]  # [impressions]
        self.page_classes: Ints = self.build_column("page_class")  # [decisions]
        self.has_features = [decision.request.has_features for decision in self.decisions]

        self.ad_clicks: Floats = np.zeros(len(self.ads))  # [impressions]
        self.ad_revenues: Floats = np.zeros(len(self.ads))  # [impressions]
        is_counted = np.ones(len(pages))  # [decisions]
        for index in self.feedback_indices:
            decision = self.decisions[index]
            # An empty `shown` does not void an empty page: that page was shown as served.
            if decision.ads and not pages[index]:
                is_counted[index] = 0
            for ad in decision.clicked or ():
                if ad in pages[index]:
                    assert decision.values is not None
                    impression_index = starts[index] + pages[index].index(ad)
                    self.ad_clicks[impression_index] = 1
                    self.ad_revenues[impression_index] = decision.values[decision.ads.index(ad)]

        self.clicks = np.bincount(self.decision_indices, self.ad_clicks, len(pages))  # [decisions]
        self.revenues = np.bincount(self.decision_indices, self.ad_revenues, len(pages))
        self.costs = self.sizes * self.build_column("cost_per_ad", float)  # [decisions]
        self.totals: Floats = self.signs * np.array(
            [is_counted, self.sizes, self.clicks, self.revenues, self.costs]
        )
        """[5, decisions], signed: decisions, impressions, clicks, revenue and cost."""

    def build_column(self, field: str, dtype: DTypeLike = np.int64) -> NDArray[Any]:  # [decisions]
        return np.fromiter(self.fields[field], dtype, len(self.decisions))

    @cached_property
    def stratum_keys(self) -> Ints:  # [decisions]
        names = "min_size", "max_size", "holdout", "experiment_group"
        strata = zip(self.has_features, *map(self.fields.__getitem__, names), strict=True)
        first_indices: dict[tuple[Any, ...], int] = {}  # by stratum
        indices = np.fromiter(map(first_indices.setdefault, strata, count()), np.int64)
        keys = np.zeros(len(indices), dtype=np.int64)
        for index in first_indices.values():
            keys[index] = get_stratum_key(self.decisions[index])
        return keys[indices]

    @cached_property
    def cell_keys(self) -> Ints:  # [impressions]
        indices = self.decision_indices
        page_fields = self.page_classes[indices], self.sizes[indices], self.positions
        return encode_cell_key(self.ads % AD_FIELD_COUNT, *page_fields, self.stratum_keys[indices])
