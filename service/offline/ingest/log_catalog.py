"""The catalog and the requests of a log: rebuilt from `slot_history`, or inferred from its rows."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from policy_core.domain.catalog import NO_GROUP, Catalog
from policy_core.domain.cells import CONTROL_GROUP, POLICY_GROUP
from policy_core.domain.request import Request
from policy_core.numeric.arrays import Floats, Ints
from service.domain.errors import UserError
from service.offline.ingest.logged_requests import (
    LoggedRequest,
    decode_requests,
    select_context_keys,
)
from service.offline.ingest.slot_history import SlotHistory


class LogCatalog(NamedTuple):
    """One catalog for an entire log, and the index in it of each name that the log contains."""

    catalog: Catalog
    requests: list[Request]
    ad_names: list[str]
    class_names: list[str]
    ad_indices: Ints  # [logged ads]
    page_classes: Ints  # [logged classes]
    exclusion_reasons: list[str | None]
    """For each request, why off-policy estimates cannot use its rows, or None if they can."""
    request_groups: Ints | None = None  # [requests]
    request_costs: Floats | None = None  # [requests]

    @classmethod
    def from_observations(
        cls,
        logged_ads: list[str],
        sizes: Ints,
        encoded_requests: list[str],
        value_by_ad: dict[str, float],
    ) -> Self:
        """For an external log. Without requests, every logged ad and size was always eligible."""
        logged_requests = decode_requests(encoded_requests)
        context_keys = select_context_keys(logged_requests, {})
        candidates = {ad for request in logged_requests for ad in request.candidates or ()}
        ad_names = [*logged_ads, *sorted(candidates.difference(logged_ads))]
        max_size = int(sizes.max(initial=1))
        catalog = Catalog.from_ad_count(len(ad_names), max_size)
        min_size = int(sizes.min(initial=max_size))
        catalog = replace(catalog, min_size=min_size, context_features=tuple(context_keys))
        if value_by_ad:
            mean_value = np.mean(list(value_by_ad.values()))
            values = np.array([value_by_ad.get(name, mean_value) for name in ad_names])
            catalog = replace(catalog, values=values)
        index_by_ad = {name: index for index, name in enumerate(ad_names)} if candidates else {}
        requests = [
            request.resolve_request(index_by_ad, (0, max_size), context_keys, catalog.values)
            for request in logged_requests
        ] or [Request(max_size=max_size)]
        return cls(
            catalog,
            requests,
            ad_names,
            class_names=[],
            ad_indices=np.arange(len(logged_ads)),
            page_classes=np.arange(0),
            exclusion_reasons=[None] * len(requests),
        )

    @classmethod
    def from_history(
        cls,
        history: SlotHistory,
        logged_ads: list[str],
        logged_classes: list[str],
        encoded_requests: list[str],
        value_by_ad: dict[str, float],
        context: Mapping[str, str],
    ) -> Self:
        """For an export. Each of `encoded_requests` is a `LoggedRequest` in JSON."""
        requests = decode_requests(encoded_requests)
        context_keys = select_context_keys(requests, context)
        index_by_ad = {name: index for index, name in enumerate(history.ad_names)}
        class_by_name = {name: number for number, name in enumerate(history.class_names, start=1)}
        referenced_ads = set(logged_ads)
        for request in requests:
            referenced_ads.update(request.candidates or (), request.exclude or ())
            referenced_ads.update(request.pinned or ())
        unknown_names = (referenced_ads - index_by_ad.keys()) | (
            set(logged_classes) - class_by_name.keys()
        )
        if unknown_names:
            raise UserError(
                f"a row contains {min(unknown_names)!r}, which is not in the history of slot "
                f"{history.slot_name!r}"
            )
        revisions = [request.revision for request in requests]
        catalog = history.build_catalog(set(revisions))
        values = np.array(
            [*map(value_by_ad.get, history.ad_names, catalog.values.tolist(), strict=True)]
        )
        catalog = replace(catalog, values=values, context_features=tuple(context_keys))
        resolved_requests, exclusion_reasons = _resolve_requests(
            history, catalog, requests, context_keys
        )
        return cls(
            catalog,
            resolved_requests,
            history.ad_names,
            history.class_names,
            ad_indices=np.array([index_by_ad[name] for name in logged_ads], dtype=np.int64),
            page_classes=np.array([class_by_name[name] for name in logged_classes], dtype=np.int64),
            exclusion_reasons=exclusion_reasons,
            request_groups=np.where(
                [item.is_control for item in requests], CONTROL_GROUP, POLICY_GROUP
            ),
            request_costs=np.array([history.get_settings(item).cost_per_ad for item in revisions]),
        )


def _resolve_requests(
    history: SlotHistory,
    catalog: Catalog,
    logged_requests: list[LoggedRequest],
    context_keys: Mapping[str, str],
) -> tuple[list[Request], list[str | None]]:
    """Return each request, limited to its revision's ads and sizes, and its exclusion reason."""
    active_ad_indices = {history.ad_names[index]: index for index in catalog.active_ads.tolist()}
    indices_by_revision = defaultdict(list)
    for index, logged_request in enumerate(logged_requests):
        indices_by_revision[logged_request.revision].append(index)
    latest_layouts = history.get_settings(max(indices_by_revision)).layouts
    requests = [Request()] * len(logged_requests)
    reasons: list[str | None] = [None] * len(logged_requests)
    for revision, (active_mask, values, groups) in history.iterate_ad_states(
        set(indices_by_revision)
    ):
        settings, reason = history.get_settings(revision), None
        latest_groups = NO_GROUP if catalog.groups is None else catalog.groups
        has_other_groups = settings.max_per_group and (groups != latest_groups)[active_mask].any()
        if settings.layouts != latest_layouts:
            reason = "other_layouts"
        elif settings.max_per_group != catalog.max_per_group or has_other_groups:
            reason = "other_rules"
        size_range = settings.min_size, settings.max_size
        inactive_ads = tuple(np.flatnonzero(catalog.active & ~active_mask).tolist())
        for index in indices_by_revision[revision]:
            logged = logged_requests[index]
            request = logged.resolve_request(active_ad_indices, size_range, context_keys, values)
            if request.candidates is None:  # logged candidates were all active at `revision`
                request = request._replace(exclude=inactive_ads + request.exclude)
            requests[index], reasons[index] = request, "control" if logged.is_control else reason
    return requests, reasons
