"""Refuse a request that the policy cannot use, or whose page rules no page satisfies."""

from dataclasses import replace
from typing import Any

from policy_core.actions import get_feasible_actions
from policy_core.actions.ranking import get_limited_groups
from policy_core.domain.catalog import NO_GROUP, Catalog
from policy_core.domain.request import Request
from policy_core.planning.policy import Feature, Policy


class RejectedRequestError(ValueError):
    """The request cannot be served."""


class UnsupportedRequestError(RejectedRequestError):
    """The request has a field that the policy cannot use."""


class UnsatisfiableRulesError(RejectedRequestError):
    """No page satisfies `pinned` and `max_per_group` together with the other constraints."""


def validate_request(policy: Policy[Any], catalog: Catalog, request: Request) -> None:
    """Raise a `RejectedRequestError` that names the cause, unless `request` can be served."""
    fields: dict[Feature, Any] = {
        "context": request.context,
        "bids": request.values,
        "predicted_ctr": request.predicted_ctrs,
        "pinned": request.pinned,
    }
    if reason := policy.find_unsupported_feature(name for name in fields if fields[name]):
        raise UnsupportedRequestError(reason)
    if reason := find_rule_conflict(catalog, request):
        raise UnsatisfiableRulesError(reason)


def find_rule_conflict(catalog: Catalog, request: Request) -> str | None:
    """Return why the page rules cannot be met. Too few eligible ads is not a conflict."""
    if not request.pinned and get_limited_groups(catalog) is None:
        return None
    if reason := request.pinned and _find_pinned_conflict(catalog, request):
        return reason
    feasible = get_feasible_actions(catalog, request)
    min_size = max(catalog.min_size, request.min_size, len(request.pinned))
    if feasible.nonempty_action_count or not min_size:
        return None
    page = "layout" if catalog.layouts else "page"
    if get_feasible_actions(replace(catalog, max_per_group=None), request).nonempty_action_count:
        return (
            f"max_per_group {catalog.max_per_group} leaves no {page} of at least {min_size} "
            "eligible ads: send candidates from more groups, or lower min_size"
        )
    if request.pinned:
        return f"no {page} of an allowed size starts with the pinned ads and has only eligible ads"
    return None


def _find_pinned_conflict(catalog: Catalog, request: Request) -> str | None:
    pinned, max_size = request.pinned, min(catalog.max_size, request.max_size)
    if len(pinned) > max_size:
        return f"pinned has {len(pinned)} ads, but max_size is {max_size}"
    groups = get_limited_groups(catalog)
    for index, ad in enumerate(pinned):
        if ad in pinned[:index]:
            return f"pinned[{index}] repeats an earlier pinned ad"
        is_candidate = request.candidates is None or ad in request.candidates
        if not (is_candidate and catalog.active[ad]) or ad in request.exclude:
            return f"pinned[{index}] is not eligible: it is paused, excluded or not in candidates"
        if groups is not None and groups[ad] != NO_GROUP:
            count = int((groups[list(set(pinned))] == groups[ad]).sum())
            if count > (catalog.max_per_group or count):
                limit = catalog.max_per_group
                return f"pinned has {count} ads of one group, but max_per_group is {limit}"
    return None
