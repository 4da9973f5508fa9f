"""The responses of `/stats` and of an ad's `explanation`, for the OpenAPI document."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from service.schemas.base import PhaseName


class IntervalSchema(BaseModel):
    """A point estimate with 95% bounds."""

    value: float
    low: float
    high: float


class CellStats(BaseModel):
    ad: str | None = Field(description="Null for the sum of long-removed ads.")
    size: int
    impressions: int
    clicks: int
    layout_class: str | None = Field(None, alias="class", description="Only for layouts.")


class CountStats(BaseModel):
    decisions: int
    impressions: int
    clicks: int
    ctr: float | None = Field(description="Clicks per impression.")
    revenue: float | None = Field(description="At the values in force at each decision.")


class DayStats(CountStats):
    day: date


class GroupStats(BaseModel):
    decisions: int
    clicks: int
    revenue: float


class ExperimentStats(BaseModel):
    """The requests with a `baseline`. The intervals hold however often they are read."""

    treatment: GroupStats
    control: GroupStats
    lift: IntervalSchema | None = Field(description="In revenue per request: 0.1 is +10%.")
    click_lift: IntervalSchema | None = Field(description="In clicks per request.")
    verdict: Literal["better", "worse", "too_early"]
    differing_share: float | None = Field(description="How often our page was not the baseline.")


class SizeStats(BaseModel):
    page_class: str | int = Field(alias="class", description="A size, or a layout class.")
    page: list[str] = Field(description="Not a recommendation unless `has_evidence`.")
    net_reward: IntervalSchema
    position_multipliers: list[IntervalSchema]
    has_evidence: bool
    ad_impressions: list[int] = Field(description="Of each ad of `page`, at this size.")
    logged_pages: float
    logged_clicks: int


class RankedAdStats(BaseModel):
    ad: str
    value: float
    ctr: IntervalSchema = Field(description="Adjusted for position and audience.")
    impressions: list[int] = Field(description="By size or layout class.")
    clicks: list[int]


class StatsResponse(CountStats):
    """Counts are net of retractions by `shown`, and exact unless `estimated_fields` names them."""

    slot: str
    policy: str
    phase: PhaseName | None
    estimated_regret: float | None = Field(description="Cumulative. Null with a filter.")
    best_page: list[str]
    best_page_value: IntervalSchema | None = Field(description="Null with too little evidence.")
    lift: IntervalSchema | None = Field(
        description="Relative lift in value per decision over the holdout: 0.5 is +50%."
    )
    gain: IntervalSchema | None = Field(
        description="Absolute difference in value per decision from the holdout."
    )
    experiment: ExperimentStats | None
    value_by_size: list[SizeStats]
    ranking: list[RankedAdStats]
    cells: list[CellStats] | None
    days: list[DayStats] | None = Field(description="With `by=day`.")
    estimated_fields: list[str]


type ExplanationReason = Literal[
    "paused", "removed", "never_eligible", "too_little_evidence", "on_best_page", "outranked"
]


class ExplanationResponse(BaseModel):
    slot: str
    ad: str
    status: Literal["active", "paused", "removed"]
    reason: ExplanationReason
    eligible_share: float | None = Field(description="Of the requests, from a random sample.")
    impressions: int
    clicks: int
    ctr: IntervalSchema = Field(description="Adjusted for position and audience.")
    ctr_class: str | int = Field(description="The size or layout class of `ctr`.")
    rank: int | None = Field(description="From 1, by CTR times `value`, among the active ads.")
    value: float
    mean_bid: float
    entry_bid: float | None = Field(description="The lowest bid that gets on the best page.")
    estimated_fields: list[str]
