"""The requests of a log: decoded from JSON, and resolved from ad names to ad indices."""

from collections.abc import Mapping, Sequence

import msgspec

from policy_core.domain.request import Request, resolve_eligibility
from policy_core.numeric.arrays import Floats
from service.domain.errors import UserError


class LoggedRequest(msgspec.Struct, array_like=True, gc=False):
    revision: int
    min_size: int
    max_size: int
    candidates: list[str] | None
    exclude: list[str] | None
    context: dict[str, str | None] | None = None
    pinned: list[str] | None = None
    bids: list[float | None] | None = None
    predicted_ctrs: list[float | None] | None = None
    is_control: bool = False

    def resolve_request(
        self,
        ad_indices: Mapping[str, int],
        size_range: tuple[int, int],
        context_keys: Mapping[str, str],
        values: Floats,  # [ads]
    ) -> Request:
        """Keep the ads of `ad_indices`. `context_keys` has each feature's key in `context`.

        If the request has bids, a candidate without one gets its entry of `values`.
        """
        min_size, max_size = max(self.min_size, size_range[0]), min(self.max_size, size_range[1])
        request = resolve_eligibility(ad_indices, min_size, max_size, self.candidates, self.exclude)
        if not (self.context or self.pinned or self.bids or self.predicted_ctrs):
            return request
        candidates, context = request.candidates or (), self.context or {}

        def reorder_entries(entries: Sequence[float | None]) -> tuple[float | None, ...]:
            by_ad = dict(zip(map(ad_indices.get, self.candidates or ()), entries, strict=False))
            return tuple(map(by_ad.get, candidates))

        bids = zip(candidates, reorder_entries(self.bids), strict=True) if self.bids else ()
        return request._replace(
            context=tuple(
                (name, context[key]) for name, key in context_keys.items() if key in context
            ),
            pinned=tuple(ad_indices[name] for name in self.pinned or () if name in ad_indices),
            values=tuple(float(values[ad]) if bid is None else bid for ad, bid in bids) or None,
            predicted_ctrs=reorder_entries(self.predicted_ctrs) if self.predicted_ctrs else None,
        )


def decode_requests(encoded_requests: list[str]) -> list[LoggedRequest]:
    try:
        return list(map(msgspec.json.Decoder(LoggedRequest).decode, encoded_requests))
    except msgspec.DecodeError as error:
        raise UserError(
            "a row's candidates, exclude or pinned is not a JSON list of ids, or its context, "
            f"bids or predicted_ctrs is invalid: {error}"
        ) from None


def select_context_keys(
    requests: list[LoggedRequest], selection: Mapping[str, str]
) -> Mapping[str, str]:
    """Return each feature's key in the requests' `context`: `selection`, or else all the keys."""
    keys = dict.fromkeys(key for request in requests for key in request.context or ())
    if missing_keys := set(selection.values()) - keys.keys():
        raise UserError(
            f"no decision has the context feature {min(missing_keys)!r}; the log has {list(keys)}"
        )
    return selection or {key: key for key in keys}
