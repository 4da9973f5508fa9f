"""Slot definitions, with the validation that requires no stored state."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, Tag, model_validator

from service.schemas import limits
from service.schemas.base import (
    HALF_LIFE_POLICIES,
    Id,
    Money,
    PolicyName,
    Size,
    StrictModel,
    reject_duplicates,
)

DEFAULT_HALF_LIFE_S = 30 * 86_400.0
DEFAULT_FIXED_HOLDOUT = 0.01
"""The share of a slot with a numeric `holdout`, after a PUT that omits the field."""

Share = Annotated[float, Field(ge=0, le=1)]


def _get_holdout_tag(holdout: object) -> str:
    return "text" if isinstance(holdout, str) else "number"


Holdout = Annotated[
    Annotated[Share, Tag("number")] | Annotated[Literal["auto"], Tag("text")],
    Discriminator(_get_holdout_tag),
]


class AdSettings(StrictModel):
    value: Money = Field(1.0, description="The value of one click on this ad.")
    paused: bool = Field(False, description="A paused ad is never served.")
    group: Id | None = Field(None, description="For example the advertiser; see `max_per_group`.")


class AdDefinition(AdSettings):
    id: Id


class LayoutSchema(StrictModel):
    ads: list[Id] = Field(min_length=1, max_length=limits.MAX_SIZE, description="In page order.")
    page_class: Id = Field(
        alias="class", description="An ad has the same CTR on all layouts of one class."
    )

    @model_validator(mode="after")
    def _validate_unique_ads(self) -> Self:
        reject_duplicates("ad id in a layout", self.ads)
        return self


class SlotSettings(StrictModel):
    """A slot's settings, excluding its ads. Stored in SQL as JSON."""

    max_size: int = Field(ge=1, le=limits.MAX_SIZE, description="The maximum ad count of a page.")
    min_size: Size = Field(1, description="The minimum ad count; 0 allows the empty page.")
    policy: PolicyName = "sortucb-plus"
    horizon: int = Field(
        1_000_000, ge=2, le=limits.MAX_HORIZON, description="The horizon T of the SortUCB paper."
    )
    holdout: Holdout = Field(
        "auto",
        description='The share of requests that get a uniformly random page. "auto" starts at 1% '
        "and falls as those pages gather clicks.",
    )
    cost_per_ad: Money = Field(0.0, description="The cost of one impression, in units of value.")
    feedback_window_s: float = Field(3600.0, gt=0, le=limits.MAX_WINDOW_S)
    half_life_s: float | None = Field(
        None,
        gt=0,
        le=1e12,
        description="Defaults to 30 days if the policy supports discounting; null disables it.",
    )
    layouts: list[LayoutSchema] | None = Field(
        None,
        min_length=1,
        max_length=limits.MAX_LAYOUTS,
        fail_fast=True,
        description="The only pages allowed.",
    )
    context_features: list[Id] = Field(
        [],
        max_length=limits.MAX_CONTEXT_FEATURES,
        description="The features whose values a request may give in `context`.",
    )
    max_per_group: int | None = Field(
        None, ge=1, le=limits.MAX_SIZE, description="The maximum ad count of one group on a page."
    )
    add_unknown_ads: bool = Field(False, description="An unknown candidate joins the slot.")
    treatment_share: Share = Field(
        0.0,
        description="The share of the requests with a `baseline` that get the policy's page. "
        "0 is shadow mode.",
    )

    @model_validator(mode="after")
    def _validate_sizes_and_layouts(self) -> Self:
        if self.min_size > self.max_size:
            raise ValueError(f"min_size {self.min_size} is above max_size {self.max_size}")
        reject_duplicates("context feature", self.context_features)
        layouts = self.layouts or []
        if layouts and self.add_unknown_ads:
            raise ValueError("add_unknown_ads requires a slot without layouts")
        reject_duplicates("layout", (tuple(layout.ads) for layout in layouts))
        if len({layout.page_class for layout in layouts}) > limits.MAX_CLASSES:
            raise ValueError(f"layouts have more than {limits.MAX_CLASSES} classes")
        for layout in layouts:
            if not self.min_size <= len(layout.ads) <= self.max_size:
                raise ValueError(
                    f"layout {layout.ads!r} is not within min_size {self.min_size} "
                    f"and max_size {self.max_size}"
                )
        return self


class SlotPatch(SlotSettings):
    """The settings to change. An omitted one keeps its value, whatever its default."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"treatment_share": 0.5}]})

    max_size: int = Field(limits.MAX_SIZE, ge=1, le=limits.MAX_SIZE)

    def apply_to(self, settings: SlotSettings) -> SlotSettings:
        """Raise ValidationError if the combined settings are inconsistent."""
        changes = self.model_dump(exclude_unset=True)
        return SlotSettings.model_validate(settings.model_dump() | changes)


def _get_ad_tag(ad: object) -> str:
    return "id" if isinstance(ad, str) else "object"


AdIdOrDefinition = Annotated[
    Annotated[Id, Tag("id")] | Annotated[AdDefinition, Tag("object")], Discriminator(_get_ad_tag)
]


class SlotDefinition(SlotSettings):
    """A slot's ads and settings."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"ads": ["a", "b", {"id": "c", "value": 2.5}], "max_size": 3}]
        }
    )

    ads: list[AdIdOrDefinition] = Field(max_length=limits.MAX_ADS, fail_fast=True)

    @property
    def ad_definitions(self) -> list[AdDefinition]:
        return [AdDefinition(id=ad) if isinstance(ad, str) else ad for ad in self.ads]

    @property
    def settings(self) -> SlotSettings:
        """The settings, with the policy's default for an omitted `half_life_s`."""
        fields = self.model_dump(exclude={"ads"})
        if self.policy in HALF_LIFE_POLICIES and "half_life_s" not in self.model_fields_set:
            fields["half_life_s"] = DEFAULT_HALF_LIFE_S
        return SlotSettings.model_validate(fields)

    @model_validator(mode="after")
    def _validate_ad_ids(self) -> Self:
        ad_ids = [ad if isinstance(ad, str) else ad.id for ad in self.ads]
        reject_duplicates("ad id", ad_ids)
        return self
