"""Conversion of a log to a slot's ad numbers, classes and features, and the log's fingerprint."""

from dataclasses import replace
from hashlib import sha256

import numpy as np

from policy_core.domain.ad_numbering import AD_FIELD_COUNT
from policy_core.domain.catalog import MAX_SIZE, NO_AD, NO_LAYOUT_CLASS
from policy_core.domain.request import Request
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.rows import encode_placement_key
from policy_core.numeric.hashing import combine_hashes, hash_text
from service.domain.errors import UserError
from service.domain.slot import Slot

_FINGERPRINT_LENGTH = 16
_MAX_LISTED_ADS = 5
_UNKNOWN_CLASS = -1


def compute_fingerprint(log: AggregatedLog) -> str:
    """Hash the impressions and clicks by ad id, layout class name, size and position.

    Fingerprints are stored, so this function must not change.
    """
    rows = log.rows[log.rows.has_ad[:, 0]]
    ad_hashes = np.array(list(map(hash_text, log.ad_names)))[rows.ad[:, 0]]
    class_hashes = np.array([0, *map(hash_text, log.class_names)])[rows.page_class]
    placements = encode_placement_key(NO_LAYOUT_CLASS, rows.size, rows.position[:, 0])
    keys = combine_hashes(
        combine_hashes(ad_hashes, class_hashes), 2 * placements + rows.click[:, 0]
    )
    distinct_keys, inverse = np.unique(keys, return_inverse=True)
    table = np.column_stack([distinct_keys, np.bincount(inverse, rows.row_count).astype(np.int64)])
    return sha256(table.astype("<i8").tobytes()).hexdigest()[:_FINGERPRINT_LENGTH]


def convert_to_slot(log: AggregatedLog, slot: Slot) -> tuple[AggregatedLog, list[str]]:
    """Return `log` with the ad and class numbers of `slot`, and notes on the skipped rows."""
    rows, catalog = log.rows, slot.catalog
    numbers = [
        slot.ad_numbers[name] % AD_FIELD_COUNT if slot.has_ad(name) else NO_AD
        for name in log.ad_names
    ]
    ads = np.array([*numbers, NO_AD])[rows.ad]
    class_by_name = {name: number for number, name in enumerate(slot.classes, start=1)}
    classes = np.array(
        [
            _UNKNOWN_CLASS if catalog.layouts else NO_LAYOUT_CLASS,
            *(class_by_name.get(name, _UNKNOWN_CLASS) for name in log.class_names),
        ]
    )[rows.page_class]
    is_unknown_ad = (rows.has_ad & (ads == NO_AD))[:, 0]
    is_other_page = (rows.size > catalog.max_size) | (classes == _UNKNOWN_CLASS)
    notes = []
    if is_unknown_ad.any():
        impressions = np.bincount(rows.ad[is_unknown_ad, 0], rows.row_count[is_unknown_ad])
        ad_count = np.count_nonzero(impressions)
        top_ads = np.argsort(-impressions, kind="stable")[: min(ad_count, _MAX_LISTED_ADS)]
        notes.append(
            f"Skipped {impressions.sum():,.0f} impressions of {ad_count:,} ads that the slot does "
            f"not have, such as {[log.ad_names[ad] for ad in top_ads]}."
        )
    if other_count := rows.row_count @ (is_other_page & rows.has_ad[:, 0] & ~is_unknown_ad):
        notes.append(
            f"Skipped {other_count:,.0f} impressions on pages that exceed the slot's max_size, "
            f"{catalog.max_size}, or are not of its layout classes."
        )
    rows = replace(rows, ad=ads, page_class=classes)[~is_other_page]
    if not rows.has_ad.any():
        raise UserError(f"nothing can be imported into slot {slot.name!r}. {' '.join(notes)}")
    requests = [_convert_request(request, numbers, log, slot) for request in log.requests]
    return replace(log, rows=rows, requests=requests), notes


def _convert_request(
    request: Request, numbers: list[int], log: AggregatedLog, slot: Slot
) -> Request:
    """Size limits that do not restrict the log become the defaults, as in a live request."""
    candidates = request.candidates or ()
    indices = [index for index, ad in enumerate(candidates) if numbers[ad] != NO_AD]
    predictions = request.predicted_ctrs
    return Request(
        min(request.min_size, MAX_SIZE) if request.min_size > log.catalog.min_size else 0,
        min(request.max_size, MAX_SIZE) if request.max_size < log.catalog.max_size else MAX_SIZE,
        None if request.candidates is None else tuple(numbers[candidates[i]] for i in indices),
        tuple(numbers[ad] for ad in request.exclude if numbers[ad] != NO_AD),
        tuple(item for item in request.context if item[0] in slot.catalog.context_features),
        predicted_ctrs=predictions and tuple(predictions[index] for index in indices),
        pinned=tuple(numbers[ad] for ad in request.pinned if numbers[ad] != NO_AD),
    )
