"""Request fields and results. docs/api.md and docs/slots.md describe each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Required, Self, TypedDict

type JsonObject = dict[str, Any]
type FeedbackStatus = Literal["recorded", "duplicate"]


class CandidateFields(TypedDict, total=False):
    id: Required[str]
    value: float | None
    predicted_ctr: float | None


class SelectFields(TypedDict, total=False):
    candidates: Sequence[str | CandidateFields] | None
    exclude: Sequence[str] | None
    min_size: int | None
    max_size: int | None
    context: Mapping[str, str | None] | None
    pinned: Sequence[str] | None
    baseline: Sequence[str] | None
    unit_id: str | None
    request_id: str | None
    fallback: Sequence[str] | None
    """The page to return if the service is unavailable. It is not sent. Defaults to `baseline`."""


class SelectItem(SelectFields):
    slot: str


class FeedbackFields(TypedDict, total=False):
    decision_id: Required[str]
    clicked: Sequence[str] | None
    shown: Sequence[str] | None


class AdFields(TypedDict, total=False):
    value: float
    paused: bool
    group: str | None


class SlotAdFields(AdFields):
    id: str


LayoutFields = TypedDict("LayoutFields", {"ads": Sequence[str], "class": str})


class SlotFields(TypedDict, total=False):
    ads: Sequence[str | SlotAdFields]
    max_size: int
    min_size: int
    policy: str
    horizon: int
    holdout: float | Literal["auto"]
    cost_per_ad: float
    feedback_window_s: float
    half_life_s: float | None
    layouts: Sequence[LayoutFields] | None
    context_features: Sequence[str]
    max_per_group: int | None
    add_unknown_ads: bool
    treatment_share: float


class TaggedDocument(dict[str, Any]):
    """A slot or an ad. Pass `etag` as `if_match` to make a write conditional."""

    def __init__(self, content: JsonObject, etag: str | None) -> None:
        super().__init__(content)
        self.etag = etag


@dataclass(frozen=True, slots=True)
class SelectedPage:
    """The response of `/select`. A fallback page has only `ads`."""

    decision_id: str | None
    ads: list[str]
    phase: str | None = None
    policy: str | None = None
    propensity: float | None = None
    holdout: bool = False
    degraded: bool = False
    layout_class: str | None = None
    unknown_candidates: list[str] = field(default_factory=list)
    experiment_group: Literal["treatment", "control"] | None = None

    @property
    def is_fallback(self) -> bool:
        return self.decision_id is None

    @classmethod
    def from_response(cls, response: JsonObject) -> Self:
        """Ignores the fields that a later version of the service adds."""
        return cls(**{name: response[name] for name in _PAGE_FIELD_NAMES if name in response})

    @classmethod
    def from_fallback(cls, request: SelectFields) -> Self:
        fallback = request.get("fallback")
        return cls(None, list(request.get("baseline") or () if fallback is None else fallback))


_PAGE_FIELD_NAMES = tuple(page_field.name for page_field in fields(SelectedPage))
