"""One request's constraints, and their resolution from ad names to ad indices."""

from collections.abc import Collection, Mapping
from itertools import compress
from typing import NamedTuple

from policy_core.domain.catalog import MAX_SIZE

type Context = tuple[tuple[str, str | None], ...]
"""Every feature that the slot declares, with its value, or None if the request gave none."""


class Request(NamedTuple):
    """The constraints of one request. Sizes are as requested, not clipped to the catalog's."""

    min_size: int = 0
    max_size: int = MAX_SIZE
    candidates: tuple[int, ...] | None = None
    """Distinct active ads, with exclusions already removed. None allows every active ad."""
    exclude: tuple[int, ...] = ()
    """Distinct active ads. Empty if `candidates` is set."""
    context: Context = ()
    values: tuple[float | None, ...] | None = None
    """The bids, parallel to `candidates`. None, here or as an entry, means the catalog's value."""
    predicted_ctrs: tuple[float | None, ...] | None = None
    """The caller's predictions, parallel to `candidates`."""
    pinned: tuple[int, ...] = ()
    """Eligible ads that take the first positions, in this order."""

    @property
    def restricts_ads(self) -> bool:
        return self.candidates is not None or bool(self.exclude)

    @property
    def has_features(self) -> bool:
        """Whether the request has more than size limits, and so yields `Observations`."""
        return self.candidates is not None or bool(self.exclude or self.context or self.pinned)


DEFAULT_REQUEST = Request()


def resolve_eligibility(
    active_ad_indices: Mapping[str, int],
    min_size: int,
    max_size: int,
    candidates: Collection[str] | None,
    exclude: Collection[str] | None,
) -> Request:
    """Build a `Request` with sorted ad indices. Names not in `active_ad_indices` are ignored."""
    excluded_ads = _resolve_names(active_ad_indices, exclude) if exclude else set()
    if candidates is None:
        return Request(min_size, max_size, None, tuple(sorted(excluded_ads)))
    eligible_ads = _resolve_names(active_ad_indices, candidates) - excluded_ads
    return Request(min_size, max_size, tuple(sorted(eligible_ads)))


def exclude_ads(request: Request, ads: set[int]) -> Request:
    """Return `request` with the active `ads` made ineligible."""
    if request.candidates is None:
        return request._replace(exclude=tuple(sorted(ads.union(request.exclude))))
    is_kept = [ad not in ads for ad in request.candidates]
    return request._replace(
        candidates=tuple(compress(request.candidates, is_kept)),
        values=request.values and tuple(compress(request.values, is_kept)),
        predicted_ctrs=request.predicted_ctrs and tuple(compress(request.predicted_ctrs, is_kept)),
    )


def _resolve_names(ad_indices: Mapping[str, int], names: Collection[str]) -> set[int]:
    try:
        return set(map(ad_indices.__getitem__, names))  # fast path: every name is active
    except KeyError:
        return {ad_indices[name] for name in names if name in ad_indices}
