"""Requests as arrays: the context keys and the ad lists that the request model reads."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, starmap
from operator import itemgetter
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from policy_core.domain.cells import AD_INDEX_BITS, Cells
from policy_core.domain.observations import UNDECLARED, Observations, build_observations
from policy_core.domain.request import Context, Request
from policy_core.numeric.arrays import Floats, Ints
from policy_core.numeric.hashing import combine_hashes, hash_text

MAX_LISTED_ADS = 256
"""Of a longer candidate or exclusion list, an observation keeps the ads with the lowest hashes."""


class ContextKeys(NamedTuple):
    feature_keys: Ints  # [features], ascending
    value_keys: Ints  # [requests, features]


@lru_cache(maxsize=16_384)
def hash_value(feature: str, value: str | None) -> int:
    """Return the key of `value` within `feature`. None, a missing value, has a key of its own."""
    return hash_text(f"{feature}\0" if value is None else f"{feature}\1{value}")


def encode_contexts(contexts: Sequence[Context]) -> ContextKeys:
    """A feature that only some of `contexts` declare is `UNDECLARED` in the others."""
    pairs = list(chain.from_iterable(contexts))  # [entries]
    features = list(map(itemgetter(0), pairs))  # [entries]
    columns = {name: index for index, name in enumerate(sorted(set(features), key=hash_text))}
    value_keys = np.full((len(contexts), len(columns)), UNDECLARED, dtype=np.int64)
    if pairs:
        rows = np.arange(len(contexts)).repeat(list(map(len, contexts)))  # [entries]
        column_indices = np.fromiter(map(columns.__getitem__, features), np.int64, len(pairs))
        value_keys[rows, column_indices] = np.fromiter(starmap(hash_value, pairs), np.int64)
    return ContextKeys(np.fromiter(map(hash_text, columns), np.int64), value_keys)


def encode_listed_ads(requests: Sequence[Request]) -> sparse.csr_array:  # [requests, ads]
    """Return 1 for each candidate and -1 for each excluded ad."""
    ad_lists = [_shorten_ad_list(request.candidates or request.exclude) for request in requests]
    lengths = np.array([len(ads) for ads in ad_lists], dtype=np.int32)
    signs = np.array([1 if request.candidates else -1 for request in requests], dtype=np.int8)
    ads = np.fromiter(chain.from_iterable(ad_lists), np.int64) % (1 << AD_INDEX_BITS)
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    shape = len(requests), 1 << AD_INDEX_BITS
    return sparse.csr_array((signs.repeat(lengths), ads.astype(np.int32), offsets), shape=shape)


def build_request_observations(
    requests: Sequence[Request],
    request_indices: Ints,  # [rows], into `requests`
    cell_keys: Ints,  # [rows]
    impressions: Floats | Ints,  # [rows]
    clicks: Floats | Ints,  # [rows]
    served_at: Floats | float,  # [rows]
) -> Observations:
    """Return the observations of cells that were served to `requests`."""
    feature_keys, value_keys = encode_contexts([request.context for request in requests])
    predicted_ctrs = None
    if any(request.predicted_ctrs for request in requests):
        rows = zip(request_indices.tolist(), Cells(cell_keys).ad.tolist(), strict=True)
        predictions = [_find_prediction(requests[index], ad) for index, ad in rows]
        predicted_ctrs = np.array(predictions, dtype=float)
    return build_observations(
        cell_keys,
        impressions,
        clicks,
        served_at,
        feature_keys=feature_keys,
        context=value_keys[request_indices],
        listed_ads=encode_listed_ads(requests)[request_indices],
        predicted_ctrs=predicted_ctrs,
    )


def _shorten_ad_list(ads: tuple[int, ...]) -> Sequence[int]:
    if len(ads) <= MAX_LISTED_ADS:
        return ads
    ad_array = np.array(ads)
    lowest = combine_hashes(ad_array, 0).argpartition(MAX_LISTED_ADS)[:MAX_LISTED_ADS]
    return sorted(ad_array[lowest].tolist())


def _find_prediction(request: Request, ad_field: int) -> float | None:
    """Return the predicted CTR of the candidate that has `ad_field` in a cell key."""
    candidates, predictions = request.candidates, request.predicted_ctrs
    if not candidates or not predictions:
        return None
    if ad_field not in candidates:  # the ad's number has more than AD_INDEX_BITS bits
        candidates = tuple(ad % (1 << AD_INDEX_BITS) for ad in candidates)
    return predictions[candidates.index(ad_field)] if ad_field in candidates else None
