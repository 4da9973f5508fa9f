"""The input schema of a scenario: ads with their true click-through rates, and the traffic."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from policy_core.domain.catalog import MAX_SIZE
lazy from policy_core.simulation.validation import validate_scenario

MAX_ROUNDS = 10**9
MAX_ADS = 20_000


def _coerce_integer(number: Any) -> Any:
    """Accept an integral float such as 5e5, since JSON has a single number type."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _get_ctr_format(ctrs: Any) -> str:
    return "by class" if isinstance(ctrs, dict) else "by size"


Integer = Annotated[int, BeforeValidator(_coerce_integer)]
Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
Probability = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1e9)]
Multiplier = Annotated[float, Field(gt=0, le=1e6)]
EffectMultiplier = Annotated[float, Field(ge=0, le=1e6)]
Spread = Annotated[float, Field(ge=1, le=100)]
"""The geometric standard deviation of a log-normal factor with median 1."""
Size = Annotated[Integer, Field(ge=0, le=MAX_SIZE)]
AdCtrs = Annotated[
    Annotated[list[Probability], Tag("by size")]
    | Annotated[dict[Name, Probability], Tag("by class")],
    Discriminator(_get_ctr_format),
]


class _ScenarioModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, serialize_by_alias=True
    )


class ScenarioLayout(_ScenarioModel):
    ads: list[Name] = Field(min_length=1)
    class_name: Name = Field(alias="class")


class Event(_ScenarioModel):
    """A change that takes effect after `round` rounds have been served."""

    round: Integer = Field(ge=1)
    ads: dict[Name, AdCtrs] = Field({}, max_length=MAX_ADS)
    """New CTRs. An ad that is not in the slot is added."""
    remove: list[Name] = []


class Swing(_ScenarioModel):
    """Multiplies every CTR by 1 + amplitude sin(2 pi round / period + a random phase)."""

    amplitude: Probability
    period: float = Field(ge=2)


class ContextEffect(_ScenarioModel):
    """Multiplies the CTRs of the requests whose context matches all of `when`."""

    when: dict[Name, Name]
    click_multiplier: EffectMultiplier = 1.0
    size_multipliers: list[EffectMultiplier] | None = None
    ad_multipliers: dict[Name, EffectMultiplier] = {}


class Bids(_ScenarioModel):
    """Each request bids an ad's value times a random factor."""

    spread: Spread


class Predictions(_ScenarioModel):
    """Each request predicts an ad's CTR as true^signal * mean^(1 - signal) * two random factors."""

    bias: Spread = 1.0
    """Of the factor that is drawn once for each ad."""
    noise: Spread = 1.0
    """Of the factor that is drawn for each ad of each request."""
    signal: Probability = 1.0


class RequestKind(_ScenarioModel):
    share: Multiplier = 1.0
    """The traffic weight, relative to the other kinds."""
    min_size: Size = 0
    max_size: Size = MAX_SIZE
    candidates: list[Name] | None = None
    exclude: list[Name] = []
    click_multiplier: Multiplier = 1.0
    pinned: list[Name] = []
    bid_multipliers: dict[Name, Amount] = {}


class Scenario(_ScenarioModel):
    name: Name = "scenario"
    about: str = ""
    horizon: Integer = Field(1_000_000, ge=2, le=MAX_ROUNDS)
    max_size: Integer = Field(ge=1, le=MAX_SIZE)
    min_size: Size = 1
    ads: dict[Name, AdCtrs] = Field(min_length=1, max_length=MAX_ADS)
    position_weights: list[list[Multiplier]] | None = None
    values: dict[Name, Amount] = {}
    cost_per_ad: Amount = 0.0
    layouts: list[ScenarioLayout] | None = Field(None, min_length=1, max_length=2_000)
    events: list[Event] = Field([], max_length=1_000)
    swing: Swing | None = None
    requests: list[RequestKind] = Field([RequestKind()], min_length=1, max_length=32)
    context: dict[Name, Annotated[dict[Name, Multiplier], Field(min_length=1)]] = Field(
        {}, max_length=16
    )
    """Each feature's values, with their relative shares. Features are independent."""
    effects: list[ContextEffect] = Field([], max_length=10_000)
    dropout: Probability = 0.0
    """The probability that an eligible, unpinned ad is missing from a request's candidates."""
    bids: Bids | None = None
    predictions: Predictions | None = None
    groups: dict[Name, Name] = {}
    max_per_group: Integer | None = Field(None, ge=1, le=MAX_SIZE)

    def changed(self, **fields: Any) -> Scenario:
        """Return a validated copy with `fields` replaced."""
        return Scenario.model_validate(self.model_dump() | fields)

    @property
    def ad_names(self) -> list[str]:
        """Ad names by index: those of `ads`, then those that events add."""
        added_names = (name for event in self.events for name in event.ads)
        return list(dict.fromkeys([*self.ads, *added_names]))

    @property
    def class_names(self) -> list[str]:
        """The layouts' class names. The first is page class 1."""
        return list(dict.fromkeys(layout.class_name for layout in self.layouts or []))

    @property
    def has_bids(self) -> bool:
        return self.bids is not None or any(kind.bid_multipliers for kind in self.requests)

    @property
    def has_request_features(self) -> bool:
        """Whether requests differ in more than their size limits and click multipliers."""
        return bool(
            self.context or self.effects or self.dropout or self.has_bids or self.predictions
        ) or any(k.candidates is not None or k.exclude or k.pinned for k in self.requests)

    @property
    def weights_by_size(self) -> list[list[float]]:
        """`position_weights`, or all ones by default."""
        return self.position_weights or [[1.0] * size for size in range(1, self.max_size + 1)]

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        validate_scenario(self)
        return self
