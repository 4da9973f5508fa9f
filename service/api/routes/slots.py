"""Admin routes that create, read, update and delete slots and their ads."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from service.api.dependencies import AdName, EngineDependency, SlotDependency, SlotName
from service.api.errors import OpenApiResponses, document_errors
from service.api.etags import IfMatch, check_if_match, compute_ad_etag, compute_slot_etag
from service.api.responses import build_json_response
from service.domain.errors import InvalidRequestError
from service.domain.slot import Slot
from service.schemas.slots import AdDefinition, AdSettings, SlotDefinition, SlotPatch

router = APIRouter(tags=["slots"], responses=document_errors(401, 403, 503))
ad_router = APIRouter(tags=["slots"], responses=document_errors(401, 403, 503))

_SLOT_PATH = "/slots/{slot:path}"
_AD_PATH = _SLOT_PATH + "/ads/{ad:path}"
_PATH_ERRORS = document_errors(404, 422)
_DELETE_ERRORS = document_errors(412) | _PATH_ERRORS
_WRITE_ERRORS = document_errors(400, 413, 415) | _DELETE_ERRORS
_AD_RESPONSE: OpenApiResponses = {200: {"model": AdDefinition, "description": "The ad."}}
_AdBody = Annotated[AdSettings, Body(examples=[{"value": 2.5, "paused": False}])]
_DEFINITION_RESPONSE: OpenApiResponses = {
    200: {"model": SlotDefinition, "description": "The slot, as a valid PUT body."}
}


class SlotListItem(BaseModel):
    slot: str
    policy: str
    ads: int


class SlotListResponse(BaseModel):
    slots: list[SlotListItem]


@router.get("/slots")
async def list_slots(engine: EngineDependency) -> SlotListResponse:
    await engine.slot_registry.refresh_if_available()
    return SlotListResponse(
        slots=[
            SlotListItem(slot=name, policy=entry.policy, ads=entry.ad_count)
            for name, entry in sorted(engine.slot_registry.entries_by_name.items())
        ]
    )


@ad_router.get(_AD_PATH, responses=_AD_RESPONSE | _PATH_ERRORS)
async def get_ad(slot: SlotDependency, ad_name: AdName) -> Response:
    return _build_ad_response(slot, ad_name)


@ad_router.put(_AD_PATH, responses=_AD_RESPONSE | _WRITE_ERRORS)
async def put_ad(
    engine: EngineDependency,
    slot_name: SlotName,
    ad_name: AdName,
    ad_settings: _AdBody,
    if_match: IfMatch = None,
) -> Response:
    """Add an ad, or update it. An omitted field keeps its current value."""

    def upsert_ad(slot: Slot) -> Slot:
        check_if_match(if_match, compute_ad_etag(slot, ad_name))
        return slot.upsert_ad(ad_name, ad_settings)

    return _build_ad_response(await engine.slot_registry.update_slot(slot_name, upsert_ad), ad_name)


@ad_router.patch(_AD_PATH, responses=_AD_RESPONSE | _WRITE_ERRORS)
async def patch_ad(
    engine: EngineDependency,
    slot_name: SlotName,
    ad_name: AdName,
    ad_settings: _AdBody,
    if_match: IfMatch = None,
) -> Response:
    """Update the fields in the body. An absent or removed ad gets 404."""

    def update_ad(slot: Slot) -> Slot:
        _check_existing_ad(slot, ad_name, if_match)
        return slot.upsert_ad(ad_name, ad_settings)

    return _build_ad_response(await engine.slot_registry.update_slot(slot_name, update_ad), ad_name)


@ad_router.delete(_AD_PATH, status_code=204, responses=_DELETE_ERRORS)
async def delete_ad(
    engine: EngineDependency, slot_name: SlotName, ad_name: AdName, if_match: IfMatch = None
) -> None:
    """Stop serving an ad. Its counts are retained, and feedback for it is still recorded."""

    def remove_ad(slot: Slot) -> Slot:
        _check_existing_ad(slot, ad_name, if_match)
        return slot.remove_ads([ad_name])

    await engine.slot_registry.update_slot(slot_name, remove_ad)


@router.api_route(
    _SLOT_PATH + "/stats", methods=["PUT", "PATCH", "DELETE"], include_in_schema=False
)
async def reject_stats_write() -> None:
    """Without this route, `_SLOT_PATH` would match, with "/stats" as part of the slot id."""
    raise HTTPException(405, headers={"allow": "GET"})


@router.get(_SLOT_PATH, responses=_DEFINITION_RESPONSE | _PATH_ERRORS)
async def get_slot(slot: SlotDependency) -> Response:
    return _build_slot_response(slot)


@router.put(_SLOT_PATH, responses=_DEFINITION_RESPONSE | _WRITE_ERRORS)
async def put_slot(
    engine: EngineDependency,
    slot_name: SlotName,
    definition: SlotDefinition,
    if_match: IfMatch = None,
) -> Response:
    """Create a slot, or replace its ads and settings. Its counts and policy state are retained."""
    slot = await engine.slot_registry.define_slot(
        slot_name, definition, lambda current: check_if_match(if_match, compute_slot_etag(current))
    )
    await engine.plan_scheduler.refresh_plan(slot)  # stores the phase before the first request
    return _build_slot_response(slot)


@router.patch(_SLOT_PATH, responses=_DEFINITION_RESPONSE | _WRITE_ERRORS)
async def patch_slot(
    engine: EngineDependency, slot_name: SlotName, patch: SlotPatch, if_match: IfMatch = None
) -> Response:
    """Update the settings in the body. The ads and all other settings are unchanged."""

    def apply_patch(slot: Slot) -> Slot:
        check_if_match(if_match, compute_slot_etag(slot))
        try:
            return slot.apply_settings(patch.apply_to(slot.settings))
        except ValidationError as error:
            raise InvalidRequestError(
                error.errors()[0]["msg"].removeprefix("Value error, ")
            ) from None

    slot = await engine.slot_registry.update_slot(slot_name, apply_patch)
    await engine.plan_scheduler.refresh_plan(slot)
    return _build_slot_response(slot)


@router.delete(_SLOT_PATH, status_code=204, responses=_DELETE_ERRORS)
async def delete_slot(
    engine: EngineDependency, slot_name: SlotName, if_match: IfMatch = None
) -> None:
    """Delete a slot. Its history remains in SQL; a new slot with its name starts with no counts."""
    await engine.slot_registry.delete_slot(
        slot_name, lambda current: check_if_match(if_match, compute_slot_etag(current))
    )


def _check_existing_ad(slot: Slot, ad_name: str, if_match: IfMatch) -> None:
    slot.get_ad(ad_name)  # 404 takes precedence over 412
    check_if_match(if_match, compute_ad_etag(slot, ad_name))


def _build_slot_response(slot: Slot) -> Response:
    return _build_tagged_response(slot.to_dict(), compute_slot_etag(slot))


def _build_ad_response(slot: Slot, ad_name: str) -> Response:
    return _build_tagged_response(slot.get_ad(ad_name).to_dict(), compute_ad_etag(slot, ad_name))


def _build_tagged_response(body: dict[str, Any], etag: str | None) -> Response:
    assert etag is not None
    response = build_json_response(body)
    response.headers["etag"] = etag
    return response
