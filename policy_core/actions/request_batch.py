"""Requests as padded arrays, which is the form in which pages are selected."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from policy_core.actions.columns import Columns
from policy_core.domain.catalog import NO_AD, Catalog
from policy_core.domain.request import Request
from policy_core.domain.request_features import ContextKeys, encode_contexts
from policy_core.numeric.arrays import Floats, Ints


class RequestBatch(NamedTuple):
    """A column is an index on the width axis."""

    ads: Ints  # [requests or 1, width], eligible ads; any column may hold NO_AD
    size_ranges: Ints  # [requests, 2], min_size and max_size as requested
    contexts: ContextKeys | None = None
    """None exactly if the requests have no features."""
    bids: Floats | None = None  # [requests, width], NaN where the catalog's value applies
    predicted_ctrs: Floats | None = None  # [requests, width], NaN where there is none
    pinned: Ints | None = None  # [requests, most pinned ads], padded with NO_AD
    excluded_ads: Ints | None = None  # [requests, most exclusions], padded with NO_AD
    """Set if there are no candidates. All other active ads are eligible, even if not in `ads`."""
    shortlists: tuple[Columns, ...] = ()
    """Empty, or for each request further ads to rank, unless they are excluded or pinned."""
    shortlist_width: int = 0

    @property
    def request_count(self) -> int:
        return len(self.size_ranges)

    @property
    def pinned_counts(self) -> Ints | int:  # [requests]
        return 0 if self.pinned is None else np.asarray((self.pinned != NO_AD).sum(axis=1))

    def take_rows(self, rows: slice | Ints) -> RequestBatch:
        """`rows` must be a slice if there are shortlists."""
        contexts = self.contexts
        return RequestBatch(
            self.ads if len(self.ads) == 1 else self.ads[rows],
            self.size_ranges[rows],
            contexts and contexts._replace(value_keys=contexts.value_keys[rows]),
            None if self.bids is None else self.bids[rows],
            None if self.predicted_ctrs is None else self.predicted_ctrs[rows],
            None if self.pinned is None else self.pinned[rows],
            None if self.excluded_ads is None else self.excluded_ads[rows],
            self.shortlists[rows] if isinstance(rows, slice) else (),
            self.shortlist_width,
        )

    def get_min_sizes(self, catalog: Catalog) -> Ints:  # [requests]
        min_sizes = np.maximum(self.size_ranges[:, 0], catalog.min_size)
        return min_sizes if self.pinned is None else np.maximum(min_sizes, self.pinned_counts)

    def get_values(self, catalog: Catalog) -> Floats:  # [requests or 1, width]
        """Return the reward per click of each column's ad."""
        values = catalog.values[self.ads]
        return values if self.bids is None else np.where(np.isnan(self.bids), values, self.bids)


def encode_requests(requests: Sequence[Request], ad_lists: Sequence[Sequence[int]]) -> RequestBatch:
    """Encode `requests`, which must agree in `has_features`, with the ads to score for each."""
    is_shared = all(ads is ad_lists[0] for ads in ad_lists)
    ads = _pad_rows(ad_lists[:1] if is_shared else ad_lists, NO_AD)
    size_ranges = np.array([(request.min_size, request.max_size) for request in requests])
    if not requests[0].has_features:
        return RequestBatch(ads, size_ranges)
    bids, predictions, pinned, exclusions = zip(
        *[(r.values or (), r.predicted_ctrs or (), r.pinned, r.exclude) for r in requests],
        strict=True,
    )
    return RequestBatch(
        ads,
        size_ranges,
        encode_contexts([request.context for request in requests]),
        _pad_rows(bids, np.nan, ads.shape[1]) if any(bids) else None,
        _pad_rows(predictions, np.nan, ads.shape[1]) if any(predictions) else None,
        _pad_rows(pinned, NO_AD) if any(pinned) else None,
        _pad_rows(exclusions, NO_AD) if all(r.candidates is None for r in requests) else None,
    )


def _pad_rows(rows: Sequence[Sequence[Any]], padding: float, min_width: int = 1) -> Any:
    """Return [rows, width] in the type of `padding`. In a float row, None becomes NaN."""
    lengths = list(map(len, rows))
    width, entries = max(min_width, *lengths), np.fromiter(chain.from_iterable(rows), type(padding))
    if len(entries) == len(rows) * width:
        return entries.reshape(len(rows), width)
    padded = np.full((len(rows), width), padding)
    padded[np.arange(width) < np.array(lengths)[:, None]] = entries
    return padded
