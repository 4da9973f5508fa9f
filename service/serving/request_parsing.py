"""Converts wire models, which hold ad names, to domain values, which hold ad indices."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import cast

from policy_core.domain.catalog import MAX_SIZE, Page
from policy_core.domain.request import Context, Request, resolve_eligibility
from policy_core.planning.request_validation import RejectedRequestError, validate_request
from service.domain.decision import FeedbackEvent
from service.domain.errors import AdNotOnPageError, InvalidRequestError
from service.domain.slot import Slot
from service.schemas.serving import Candidate, FeedbackRequest, SelectRequest

_NAME_ONLY_CANDIDATE = Candidate("")
_get_id, _get_value, _get_prediction = map(attrgetter, ("id", "value", "predicted_ctr"))


def list_ad_names(message: SelectRequest) -> list[str]:
    """Return the ads that the request could be served: candidates, pinned ads and the baseline."""
    names, _ = _split_candidates(message.candidates or [])
    return [*names, *(message.pinned or ()), *(message.baseline or ())]


def get_bids(message: SelectRequest) -> dict[str, float]:
    """Return the bids by ad name, including those of ineligible ads."""
    _, objects = _split_candidates(message.candidates or [])
    return {candidate.id: candidate.value for candidate in objects if candidate.value is not None}


def parse_select_request(slot: Slot, message: SelectRequest) -> tuple[Request, list[str]]:
    """Return the request, and the names in `message.candidates` that the slot does not have."""
    min_size = message.min_size or 0
    max_size = MAX_SIZE if message.max_size is None else message.max_size
    if min_size > max_size:
        raise InvalidRequestError(f"min_size {min_size} is above max_size {max_size}")
    candidates, unknown_names = message.candidates, []
    names, objects = (None, ()) if candidates is None else _split_candidates(candidates)
    request = resolve_eligibility(
        slot.active_ad_indices, min_size, max_size, names, message.exclude
    )
    if names and len(request.candidates or ()) < len(names):
        unknown_names = [name for name in dict.fromkeys(names) if not slot.has_ad(name)]
    has_rules = message.pinned or slot.settings.max_per_group
    if not (objects or has_rules or message.context or slot.settings.context_features):
        return request, unknown_names

    values, predicted_ctrs = _parse_candidates(slot, objects, request) if objects else (None, None)
    context = _parse_context(slot, message.context or {})
    pinned = _parse_pinned(slot, message.pinned, request) if message.pinned else ()
    request = Request(*request[:4], context, values, predicted_ctrs, pinned)
    try:
        validate_request(slot.policy, slot.catalog, request)
    except RejectedRequestError as error:
        raise InvalidRequestError(str(error)) from None
    return request, unknown_names


def parse_baseline(slot: Slot, names: list[str]) -> Page:
    """The baseline is served as given, so it may break the slot's rules and hold inactive ads."""
    if unknown_names := [name for name in names if name not in slot.ad_indices]:
        raise InvalidRequestError(
            f"baseline: slot {slot.name!r} has no ad {unknown_names[0]!r}; "
            "add the ad, or set add_unknown_ads"
        )
    ads = tuple(map(slot.ad_indices.__getitem__, names))
    if len(set(ads)) < len(ads):
        raise InvalidRequestError("baseline lists an ad twice")
    return slot.catalog.layouts_by_ads.get(ads) or Page(ads)


def parse_feedback(
    ad_numbers: Mapping[str, int], decision_id: int, message: FeedbackRequest, now_ms: int
) -> FeedbackEvent:
    """Raise AdNotOnPageError if `message` names an ad that is not in `ad_numbers`."""
    if message.shown is None and message.clicked is None:
        raise InvalidRequestError("feedback requires clicked, shown or both")
    get_ad_number = ad_numbers.__getitem__
    try:
        shown = None if message.shown is None else tuple(map(get_ad_number, message.shown))
        if shown and len(set(shown)) < len(shown):
            raise InvalidRequestError("shown lists an ad twice")
        clicked = tuple(map(get_ad_number, message.clicked or ()))
    except KeyError as error:
        raise AdNotOnPageError(error.args[0]) from None
    ad_names = (message.clicked or []) + (message.shown or [])
    return FeedbackEvent(decision_id, clicked, shown, now_ms, ad_names)


def _split_candidates(candidates: list[str | Candidate]) -> tuple[list[str], Sequence[Candidate]]:
    """Return the names of all `candidates`, and those of them that are objects."""
    types = set(map(type, candidates))
    if Candidate not in types:
        return cast("list[str]", candidates), ()
    if str not in types:
        return list(map(_get_id, candidates)), cast("list[Candidate]", candidates)
    names = [name if isinstance(name, str) else name.id for name in candidates]
    return names, [candidate for candidate in candidates if isinstance(candidate, Candidate)]


def _parse_candidates(
    slot: Slot, objects: Sequence[Candidate], request: Request
) -> tuple[tuple[float | None, ...] | None, tuple[float | None, ...] | None]:
    """Return the bids and the predictions, parallel to `request.candidates`, or None if absent."""
    objects_by_name = {candidate.id: candidate for candidate in objects}
    if len(objects_by_name) < len(objects):
        for candidate in objects:
            if candidate != objects_by_name[candidate.id]:
                raise InvalidRequestError(
                    f"candidates: ad {candidate.id!r} is listed twice, with different fields"
                )
    names = slot.get_ad_names(request.candidates or ())
    ordered = list(map(objects_by_name.get, names, repeat(_NAME_ONLY_CANDIDATE)))
    values, predicted_ctrs = tuple(map(_get_value, ordered)), tuple(map(_get_prediction, ordered))
    return (
        values if values.count(None) < len(names) else None,
        predicted_ctrs if predicted_ctrs.count(None) < len(names) else None,
    )


def _parse_context(slot: Slot, values: Mapping[str, str | None]) -> Context:
    features = slot.settings.context_features
    if undeclared := values.keys() - features:
        raise InvalidRequestError(
            f"context: feature {min(undeclared)!r} is not in the slot's context_features {features}"
        )
    return tuple([(feature, values.get(feature)) for feature in features])


def _parse_pinned(slot: Slot, names: list[str], request: Request) -> tuple[int, ...]:
    for name in names:
        ad = slot.active_ad_indices.get(name)
        if ad is None:
            reason = "is paused" if slot.has_ad(name) else "is not in the slot"
        elif ad in request.exclude or not (request.candidates is None or ad in request.candidates):
            reason = "is excluded, or is not among the candidates"
        elif names.count(name) > 1:
            reason = "is listed twice"
        else:
            continue
        raise InvalidRequestError(f"pinned: ad {name!r} {reason}")
    return tuple(map(slot.active_ad_indices.__getitem__, names))
