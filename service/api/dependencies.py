"""Route dependencies: the worker's engine and reporter, and decoded path parameters."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from pydantic import TypeAdapter, ValidationError

from service.api.request_checks import ContextFilter as ContextFilter
from service.api.validation import format_pydantic_message
from service.domain.errors import InvalidRequestError
from service.domain.slot import Slot
from service.reporting.reporter import Reporter
from service.schemas.base import Id
from service.serving.engine import Engine

_ID_ADAPTER = TypeAdapter(Id)
_ID_DESCRIPTION = "Any printable text, percent-encoded: `/1234/home` is `%2F1234%2Fhome`."


async def _get_engine(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


async def _get_reporter(request: Request) -> Reporter:
    reporter: Reporter = request.app.state.reporter
    return reporter


async def _parse_slot_name(
    slot: Annotated[str, Path(description=_ID_DESCRIPTION, examples=["home"])],
) -> str:
    return _decode_path_id("slot", slot)


async def _parse_ad_name(
    ad: Annotated[str, Path(description=_ID_DESCRIPTION, examples=["a"])],
) -> str:
    return _decode_path_id("ad", ad)


def _decode_path_id(parameter_name: str, encoded_id: str) -> str:
    try:
        return _ID_ADAPTER.validate_python(unquote(encoded_id, errors="strict"))
    except UnicodeDecodeError:
        raise InvalidRequestError(f"{parameter_name}: the id in the path is not UTF-8") from None
    except ValidationError as error:
        message = format_pydantic_message(error.errors()[0])
        raise InvalidRequestError(f"{parameter_name}: {message}") from None


type EngineDependency = Annotated[Engine, Depends(_get_engine)]
type ReporterDependency = Annotated[Reporter, Depends(_get_reporter)]
type SlotName = Annotated[str, Depends(_parse_slot_name)]
type AdName = Annotated[str, Depends(_parse_ad_name)]


async def _load_slot(engine: EngineDependency, slot_name: SlotName) -> Slot:
    return await engine.slot_registry.load_slot(slot_name)


type SlotDependency = Annotated[Slot, Depends(_load_slot)]
