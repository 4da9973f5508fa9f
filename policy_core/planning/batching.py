"""Split requests into batches of similar width, and keep the shortlists of a large catalog."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policy_core.actions.columns import Columns
from policy_core.actions.request_batch import RequestBatch, encode_requests
from policy_core.actions.shortlist import Shortlist
from policy_core.domain.catalog import Catalog
from policy_core.domain.request import Context, Request
from policy_core.numeric.arrays import Ints

MAX_FULL_SCAN_ADS = 256
"""With more active ads than this, a request without candidates is scored on a shortlist."""
_WIDTH_STEP = 64
"""Requests narrower than this share a batch. Wider ones share it within a factor of 2."""
_MAX_SHORTLISTS = 32
_MAX_SEEN_CONTEXTS = 1024
_MAX_BATCH_REQUESTS = 1024
_MAX_BATCH_ADS = 2_000_000

type ShortlistBuilder = Callable[[Context | None], Shortlist]
"""Builds the shortlist of a context. None stands for a request without features."""


class _Row(NamedTuple):
    request_index: int
    ads: Sequence[int]
    shortlist: Columns | None = None
    shortlist_width: int = 0


class RequestBatcher:
    """A shortlist holds every ad that a sample can select, so it changes no page."""

    def __init__(self, catalog: Catalog) -> None:
        ads = catalog.active_ads
        self._has_shortlists = len(ads) > MAX_FULL_SCAN_ADS and catalog.layouts is None
        if catalog.layouts is not None:
            ads = ads[np.isin(ads, catalog.layout_ads)]
        self._showable_ads: list[int] = ads.tolist()
        self._seen_contexts: set[Context | None] = {None, ()}
        self._shortlists: dict[Context | None, Shortlist] = {}

    def build_batches(
        self, requests: Sequence[Request], build_shortlist: ShortlistBuilder
    ) -> Iterator[tuple[Ints, RequestBatch]]:
        """Yield each batch with the indices of its requests."""
        length = min(_MAX_BATCH_REQUESTS, _MAX_BATCH_ADS // (len(self._showable_ads) + 1) + 1)
        for start in range(0, len(requests), length):
            rows_by_kind = defaultdict(list)
            for index, request in enumerate(requests[start : start + length], start):
                row = self._build_row(index, request, build_shortlist)
                source = request.candidates is None, row.shortlist is None
                kind = request.has_features, bool(request.predicted_ctrs), source
                rows_by_kind[kind, (len(row.ads) // _WIDTH_STEP).bit_length()].append(row)
            for rows in rows_by_kind.values():
                indices, ad_lists, shortlists, widths = zip(*rows, strict=True)
                batch = encode_requests([requests[index] for index in indices], ad_lists)
                if width := max(widths):
                    batch = batch._replace(shortlists=shortlists, shortlist_width=width)
                yield np.array(indices), batch

    def count_scanned_ads(self, request: Request) -> int:
        """Return how many ads `request` would score, or rank for a shortlist that is missing."""
        if request.candidates is not None:
            return len(request.candidates)
        shortlist = self._shortlists.get(request.context if request.has_features else None)
        excluded_count = len(request.exclude) + len(request.pinned)
        if shortlist and excluded_count < len(shortlist.widths):
            return shortlist.widths[excluded_count]
        return len(self._showable_ads)

    def _build_row(self, index: int, request: Request, build_shortlist: ShortlistBuilder) -> _Row:
        if request.candidates is not None:
            return _Row(index, request.candidates)
        context = request.context if request.has_features else None
        shortlist = self._find_shortlist(context, build_shortlist) if self._has_shortlists else None
        if shortlist and (width := shortlist.find_width(request.exclude + request.pinned)):
            return _Row(index, request.pinned, shortlist.columns, width)
        if excluded_ads := set(request.exclude):
            return _Row(index, [ad for ad in self._showable_ads if ad not in excluded_ads])
        return _Row(index, self._showable_ads)

    def _find_shortlist(self, context: Context | None, build: ShortlistBuilder) -> Shortlist | None:
        """A shortlist costs several full scans, so a context gets one only when it recurs."""
        if context not in self._seen_contexts:
            if len(self._seen_contexts) < _MAX_SEEN_CONTEXTS:
                self._seen_contexts.add(context)
        elif context not in self._shortlists and len(self._shortlists) < _MAX_SHORTLISTS:
            self._shortlists[context] = build(context)
        return self._shortlists.get(context)
