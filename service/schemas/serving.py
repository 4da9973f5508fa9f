"""Request and response models of `/select` and `/feedback`, and the error response.

They are msgspec structs, which decode and encode faster than pydantic models.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from service.schemas import limits
from service.schemas.base import ID_PATTERN, PhaseName

SCHEMA_REFERENCE = "#/components/schemas/{name}"

# `pattern` would call `re` for each id. `decode_message` enforces it with one scan of the body.
_Id = Annotated[
    str,
    Meta(min_length=1, max_length=limits.MAX_ID_LENGTH, extra_json_schema={"pattern": ID_PATTERN}),
]
_Text = Annotated[str, Meta(max_length=limits.MAX_ID_LENGTH)]
_Size = Annotated[int, Meta(ge=0, le=limits.MAX_SIZE)]
_Page = Annotated[list[_Id], Meta(max_length=limits.MAX_SIZE)]


def _describe_field(description: str) -> Meta:
    return Meta(description=description)


def _describe_result(success_model_name: str) -> Meta:
    """msgspec encodes a union of untagged structs, but cannot derive its schema."""
    names = success_model_name, "ErrorResult"
    references = [{"$ref": SCHEMA_REFERENCE.format(name=name)} for name in names]
    return Meta(extra_json_schema={"anyOf": references})


class Candidate(Struct, forbid_unknown_fields=True, gc=False):
    """An eligible ad, with a bid or a prediction for this request."""

    id: _Id
    value: Annotated[
        Annotated[float, Meta(ge=0, le=limits.MAX_VALUE)] | None,
        _describe_field("The value of a click in this request. Defaults to the ad's value."),
    ] = None
    predicted_ctr: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        _describe_field("Your own prediction, which the model calibrates."),
    ] = None


class SelectRequest(Struct, forbid_unknown_fields=True, gc=False):
    slot: _Id
    candidates: Annotated[
        Annotated[list[_Id | Candidate], Meta(max_length=limits.MAX_ADS)] | None,
        _describe_field("Only these ads are eligible."),
    ] = None
    exclude: Annotated[
        Annotated[list[_Id], Meta(max_length=limits.MAX_ADS)] | None,
        _describe_field("These ads are not eligible."),
    ] = None
    min_size: Annotated[
        _Size | None, _describe_field("With fewer eligible ads, the page is empty.")
    ] = None
    max_size: Annotated[_Size | None, _describe_field("Narrows the slot's size range.")] = None
    context: Annotated[
        Annotated[dict[_Id, _Text | None], Meta(max_length=limits.MAX_REQUEST_CONTEXT_SIZE)] | None,
        _describe_field("Values of the slot's `context_features`. Null means a missing value."),
    ] = None
    pinned: Annotated[_Page | None, _describe_field("These ads come first, in this order.")] = None
    baseline: Annotated[
        _Page | None, _describe_field("The page that you would have shown: the control page.")
    ] = None
    unit_id: Annotated[
        _Id | None, _describe_field("Keeps a user in one experiment group. Stored as a keyed hash.")
    ] = None
    request_id: Annotated[_Id | None, _describe_field("Stored and exported, for joins.")] = None


class SelectResponse(Struct, gc=False):
    decision_id: str
    ads: Annotated[list[str], _describe_field("In display order. May be empty.")]
    phase: PhaseName | None
    policy: str
    propensity: Annotated[float, _describe_field("The probability of this page for this request.")]
    holdout: Annotated[bool, _describe_field("The page was sampled uniformly at random.")]
    degraded: Annotated[
        bool, _describe_field("The store is unavailable: this decision may never be stored.")
    ]
    layout_class: str | None
    unknown_candidates: Annotated[
        list[str], _describe_field("Ignored candidates that the slot lacks.")
    ]
    experiment_group: Annotated[
        Literal["treatment", "control"] | None, _describe_field("Null without a `baseline`.")
    ]


class SelectBatchRequest(Struct, forbid_unknown_fields=True):
    items: Annotated[list[SelectRequest], Meta(max_length=limits.MAX_SELECT_BATCH_SIZE)]
    distinct_ads: Annotated[
        bool, _describe_field("Excludes the ads of earlier results from each item.")
    ] = False


class SelectBatchResponse(Struct):
    """One result per item, in request order."""

    results: list[Annotated[Any, _describe_result("SelectResponse")]]


class FeedbackRequest(Struct, forbid_unknown_fields=True, gc=False):
    """Requires `clicked`, `shown` or both."""

    decision_id: _Text
    clicked: Annotated[list[_Id], Meta(max_length=10 * limits.MAX_SIZE)] | None = None
    shown: Annotated[
        _Page | None,
        _describe_field("The rendered ads, in order. An empty list voids the decision."),
    ] = None


class FeedbackResponse(Struct, gc=False):
    status: Literal["recorded", "duplicate"]


class FeedbackBatchRequest(Struct, forbid_unknown_fields=True):
    items: Annotated[list[FeedbackRequest], Meta(max_length=limits.MAX_BATCH_SIZE)]


class FeedbackBatchResponse(Struct):
    """One result per item, in request order."""

    results: list[Annotated[Any, _describe_result("FeedbackResponse")]]


class ErrorDetail(Struct):
    code: str
    message: str


class ErrorResponse(Struct):
    error: ErrorDetail


class ErrorResult(Struct):
    """The result of a batch item that failed."""

    status: Literal["error"]
    error: ErrorDetail
