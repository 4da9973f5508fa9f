"""A decision's contribution to its slot's counters.

A counter key is a kind combined with a cell key, a stratum key, a delay bucket or a `Total` index.
Stores persist the keys, so they are part of the stored format.
"""

from bisect import bisect_left
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from itertools import chain

from policy_core.domain.ad_numbering import AD_FIELD_COUNT
from policy_core.domain.cells import Segment, Stratum, encode_cell_key, encode_counter_kind
from policy_core.domain.counts import DELAY_EDGES
from service.domain.decision import Decision

IMPRESSIONS, CLICKS, DECISIONS, DELAYS, TOTALS = map(encode_counter_kind, range(5))
KIND_MASK = encode_counter_kind(0b111)
"""`key & KIND_MASK` is a key's kind. Keys have bits above the kind, so kinds are not ranges."""

type Deltas = tuple[int, ...]
"""Alternating keys and amounts. A flat array is the fastest to decode in Lua."""
type _FeedbackState = tuple[tuple[int, ...] | None, tuple[int, ...] | None]  # shown, clicked

_DELAY_EDGES_MS: list[float] = (DELAY_EDGES[:-1] * 1000).tolist()


class Total(IntEnum):
    """Monotonic counters. Counts that `shown` retracts have separate counters."""

    DECISIONS = TOTALS
    IMPRESSIONS = TOTALS + 1
    CLICKS = TOTALS + 2
    VOIDED_DECISIONS = TOTALS + 3
    RETRACTED_IMPRESSIONS = TOTALS + 4
    RETRACTED_CLICKS = TOTALS + 5
    DELAY_MS = TOTALS + 6


# Plain integers hash and encode several times faster than enum members.
_TOTAL_KEYS = tuple(map(int, Total))
_DELAY_MS_KEY = int(Total.DELAY_MS)
DELAY_KEYS = range(DELAYS, DELAYS + len(DELAY_EDGES))
SUMMARY_KEYS = (*DELAY_KEYS, *_TOTAL_KEYS)


def compute_net_totals(counters: Mapping[int, int]) -> dict[str, int]:
    """Return decisions, impressions and clicks, minus those that `shown` retracted."""
    keys_by_name = {
        "decisions": (Total.DECISIONS, Total.VOIDED_DECISIONS),
        "impressions": (Total.IMPRESSIONS, Total.RETRACTED_IMPRESSIONS),
        "clicks": (Total.CLICKS, Total.RETRACTED_CLICKS),
    }
    return {
        name: counters.get(gross_key, 0) - counters.get(retracted_key, 0)
        for name, (gross_key, retracted_key) in keys_by_name.items()
    }


def compute_deltas(old: Decision | None, new: Decision) -> Deltas:
    """Return the counter changes for replacing `old` with `new`; `old` is None for an insert."""
    old_feedback = None if old is None else (old.shown, old.clicked)
    deltas = _compute_page_deltas(
        new.ads, new.page_class, get_stratum_key(new), old_feedback, (new.shown, new.clicked)
    )
    for delay_ms in new.delays if old is None else new.delays[len(old.delays) :]:
        deltas += (DELAYS + bisect_left(_DELAY_EDGES_MS, delay_ms), 1, _DELAY_MS_KEY, delay_ms)
    return deltas


def get_stratum_key(decision: Decision) -> int:
    request = decision.request
    return _encode_stratum_key(
        request.min_size, request.max_size, request.has_features, decision.group_index
    )


@lru_cache(maxsize=8192)
def _compute_page_deltas(
    ads: tuple[int, ...],
    page_class: int,
    stratum_key: int,
    old_feedback: _FeedbackState | None,
    new_feedback: _FeedbackState,
) -> Deltas:
    deltas = _compute_contribution(ads, page_class, stratum_key, new_feedback)
    if old_feedback is None:
        return deltas
    amounts = dict(zip(deltas[::2], deltas[1::2], strict=True))
    old_deltas = iter(_compute_contribution(ads, page_class, stratum_key, old_feedback))
    for key in old_deltas:
        if amount := amounts.pop(key, 0) - next(old_deltas):
            amounts[key] = amount
    return tuple(chain.from_iterable(amounts.items()))


@lru_cache(maxsize=1024)
def _encode_stratum_key(min_size: int, max_size: int, restricted: bool, group_index: int) -> int:
    return Stratum.from_segment(Segment(min_size, max_size, restricted), group_index).key


def _compute_contribution(
    ads: tuple[int, ...], page_class: int, stratum_key: int, feedback: _FeedbackState
) -> Deltas:
    shown = ads if feedback[0] is None else feedback[0]
    clicked, size = feedback[1] or (), len(shown)
    retracted_clicks = len(set(clicked).difference(shown)) if clicked else 0
    deltas = _compute_total_deltas(stratum_key, len(ads), size, len(clicked), retracted_clicks)
    for position, ad in enumerate(shown):
        cell_key = encode_cell_key(ad % AD_FIELD_COUNT, page_class, size, position, stratum_key)
        deltas += (IMPRESSIONS + cell_key, 1)
        if ad in clicked:
            deltas += (CLICKS + cell_key, 1)
    return deltas


@lru_cache(maxsize=4096)
def _compute_total_deltas(
    stratum_key: int, ad_count: int, shown_count: int, click_count: int, retracted_clicks: int
) -> Deltas:
    # An empty `shown` does not void an empty page: that page was shown as served.
    voided_count = int(ad_count > 0 and shown_count == 0)
    totals = 1, ad_count, click_count, voided_count, ad_count - shown_count, retracted_clicks
    amounts = dict(zip(_TOTAL_KEYS, totals, strict=False))  # in `Total` order, without DELAY_MS
    amounts[DECISIONS + stratum_key] = 1 - voided_count
    return tuple(chain.from_iterable([item for item in amounts.items() if item[1]]))
