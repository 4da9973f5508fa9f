"""A served page and its feedback. All feedback rules are here; the stores contain none."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from policy_core.domain.catalog import Page
from policy_core.domain.cells import CONTROL_GROUP, HOLDOUT_GROUP, POLICY_GROUP
from policy_core.domain.request import DEFAULT_REQUEST, Request
from service.domain.errors import AdNotOnPageError, ShownConflictError

MIN_RETENTION_MS = 600_000
"""Stores retain a decision at least this long after serving, to deduplicate retried commits."""
_RETENTION_AFTER_EXPIRY_MS = 60_000

type ExperimentGroup = Literal["treatment", "control"]


class Decision(Struct, frozen=True, gc=False):
    """Ads and classes are numbers within the slot. service.storage defines the encodings."""

    id: int
    slot_id: int
    served_at: int  # Unix milliseconds
    expires_at: int  # the end of the feedback window
    revision: int  # of the slot's settings and ads
    policy: str
    phase: str | None
    ads: tuple[int, ...]
    page_class: int
    propensity: float
    marginals: tuple[float, ...]
    holdout: bool = False
    request: Request = DEFAULT_REQUEST
    shown: tuple[int, ...] | None = None
    clicked: tuple[int, ...] | None = None  # in order of arrival; None before any feedback
    delays: tuple[int, ...] = ()  # milliseconds from serving to each click's first event
    values: tuple[float, ...] | None = None
    """The value of a click on each of `ads`, at serving time.

    Release 0.1.0 stored none. If None, `values`, `cost_per_ad` and `holdout_share` are those of
    the slot at `revision`.
    """
    cost_per_ad: float = 0.0
    holdout_share: float = 0.0
    experiment_group: ExperimentGroup | None = None  # None if the request had no baseline
    treatment_share: float | None = None
    unit_hash: int | None = None  # a keyed 63-bit hash of the request's `unit_id`
    differs_from_baseline: bool | None = None
    request_id: str | None = None

    @property
    def group_index(self) -> int:
        """The group of the stratum in which the decision is counted."""
        if self.experiment_group == "control":
            return CONTROL_GROUP
        return HOLDOUT_GROUP if self.holdout else POLICY_GROUP

    @property
    def page(self) -> Page:
        return Page(self.ads, self.page_class)

    @property
    def retained_until(self) -> int:
        """The Unix time in milliseconds until which a store must retain the decision."""
        return max(self.expires_at + _RETENTION_AFTER_EXPIRY_MS, self.served_at + MIN_RETENTION_MS)

    @property
    def version(self) -> int:
        """The record version for compare-and-set: 0 when served, and higher after each change.

        It is a function of the feedback, so a decision that is restored from SQL keeps its version.
        """
        if self.clicked is None:
            return 0
        return 1 + len(self.clicked) + (self.shown is not None)


class FeedbackEvent(Struct, frozen=True, gc=False):
    decision_id: int
    clicked: tuple[int, ...]
    shown: tuple[int, ...] | None
    received_at: int  # Unix milliseconds
    ad_names: Sequence[str]  # of `clicked` and then of `shown`, for error messages


def apply_feedback(decision: Decision, event: FeedbackEvent) -> Decision:
    """Merge `event` into `decision`; return `decision` itself if nothing changes.

    Idempotent and order-independent: `clicked` is a union, and `shown` is write-once.
    """
    for index, ad in enumerate(event.clicked + (event.shown or ())):
        if ad not in decision.ads:
            raise AdNotOnPageError(event.ad_names[index])
    if event.shown is not None and decision.shown not in (None, event.shown):
        raise ShownConflictError("`shown` conflicts with the `shown` stored for this decision")
    delays = (max(event.received_at - decision.served_at, 0),) * len(event.clicked)
    return _merge_feedback(decision, event.shown, event.clicked, delays)


def merge_decisions(stored: Decision, incoming: Decision) -> Decision:
    """Merge the feedback of two copies of one decision. In a conflict, `stored` has priority."""
    if incoming.clicked is None:
        return stored
    return _merge_feedback(stored, incoming.shown, incoming.clicked, incoming.delays)


def _merge_feedback(
    decision: Decision,
    shown: tuple[int, ...] | None,
    new_clicks: tuple[int, ...],
    new_delays: tuple[int, ...],
) -> Decision:
    clicked, delays = decision.clicked or (), decision.delays
    for index, ad in enumerate(new_clicks):
        if ad not in clicked:
            clicked, delays = (*clicked, ad), (*delays, new_delays[index])
    if decision.shown is not None:
        shown = decision.shown
    if clicked == decision.clicked and shown == decision.shown:
        return decision
    return replace(decision, shown=shown, clicked=clicked, delays=delays)
