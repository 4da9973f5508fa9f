"""Decision lookup by id."""

from collections.abc import Iterable
from datetime import UTC, datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from service.api.dependencies import EngineDependency
from service.api.errors import document_errors
from service.domain.decision import ExperimentGroup
from service.schemas.base import PhaseName
from service.storage.sql.decisions import DecisionRepository

router = APIRouter(tags=["history"], responses=document_errors(401, 403, 404, 410, 422, 503))


class DecisionResponse(BaseModel):
    decision_id: str
    slot: str
    served_at: datetime
    expires_at: datetime = Field(description="The end of the feedback window.")
    policy: str
    phase: PhaseName | None
    ads: list[str]
    layout_class: str | None
    propensity: float
    marginals: list[float] = Field(description="The marginal probability of each ad's cell.")
    values: list[float] = Field(description="The value of a click on each ad, at serving time.")
    cost_per_ad: float
    holdout: bool
    holdout_share: float
    min_size: int
    max_size: int
    candidates: list[str] | None = Field(
        description="The eligible candidates; null if the request had no `candidates`."
    )
    exclude: list[str]
    pinned: list[str]
    context: dict[str, str | None] = Field(
        description="Every declared feature; null if the request gave no value."
    )
    bids: dict[str, float] = Field(description="The `value` of each candidate that had one.")
    predicted_ctrs: dict[str, float]
    request_id: str | None
    experiment_group: ExperimentGroup | None
    treatment_share: float | None
    differs_from_baseline: bool | None
    shown: list[str] | None
    clicked: list[str]


@router.get("/decisions/{decision_id}")
async def get_decision(engine: EngineDependency, decision_id: str) -> DecisionResponse:
    """Return the served page, its propensities, and the feedback received for it."""
    slot, decision = await engine.get_decision(decision_id)
    decision = await DecisionRepository(engine.database).resolve_values(decision)
    request = decision.request
    ad_numbers = {*decision.ads, *(request.candidates or ()), *request.exclude, *request.pinned}
    ad_names = await engine.slot_registry.load_ad_names(slot.id, ad_numbers)

    def get_names(ads: Iterable[int]) -> list[str]:
        return [ad_names[ad] for ad in ads]

    def map_candidates(amounts: tuple[float | None, ...] | None) -> dict[str, float]:
        pairs = zip(request.candidates or (), amounts or (), strict=False)
        return {ad_names[ad]: amount for ad, amount in pairs if amount is not None}

    return DecisionResponse.model_validate(
        {
            "decision_id": decision_id,
            "slot": slot.name,
            "served_at": datetime.fromtimestamp(decision.served_at / 1000, UTC),
            "expires_at": datetime.fromtimestamp(decision.expires_at / 1000, UTC),
            "policy": decision.policy,
            "phase": decision.phase,
            "ads": get_names(decision.ads),
            "layout_class": slot.get_class_name(decision.page_class),
            "propensity": decision.propensity,
            "marginals": decision.marginals,
            "values": decision.values,
            "cost_per_ad": decision.cost_per_ad,
            "holdout": decision.holdout,
            "holdout_share": decision.holdout_share,
            "min_size": request.min_size,
            "max_size": request.max_size,
            "candidates": request.candidates and get_names(request.candidates),
            "exclude": get_names(request.exclude),
            "pinned": get_names(request.pinned),
            "context": dict(request.context),
            "bids": map_candidates(request.values),
            "predicted_ctrs": map_candidates(request.predicted_ctrs),
            "request_id": decision.request_id,
            "experiment_group": decision.experiment_group,
            "treatment_share": decision.treatment_share,
            "differs_from_baseline": decision.differs_from_baseline,
            "shown": decision.shown and get_names(decision.shown),
            "clicked": get_names(decision.clicked or ()),
        }
    )
