"""Checks that apply to every FastAPI route, and the `context.*` query parameters."""

from functools import cache
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query as QueryField
from pydantic import TypeAdapter, ValidationError

from service.api.errors import build_query_error
from service.api.validation import MAX_INSPECTED_ERRORS, convert_pydantic_error
from service.domain.errors import InvalidRequestError
from service.schemas.base import Id

_CONTEXT_PREFIX = "context."
_CONTEXT_PARAMETER = f"{_CONTEXT_PREFIX}FEATURE"
_CONTEXT_DESCRIPTION = "Replace FEATURE with a context feature: `context.device=mobile`."
_CONTEXT_ADAPTER = TypeAdapter(dict[Id, Id | Literal[""]])


async def validate_query_names(request: Request) -> None:
    """Reject a query parameter that is repeated, or that the route does not declare."""
    if not request.query_params:
        return
    parameters = get_flat_params(request.scope["route"].dependant)
    known_names = [field.alias for field in parameters if isinstance(field.field_info, QueryField)]
    for name in request.query_params:
        if (_CONTEXT_PARAMETER if name.startswith(_CONTEXT_PREFIX) else name) not in known_names:
            raise build_query_error(name, known_names)
        if len(request.query_params.getlist(name)) > 1:
            raise InvalidRequestError(f"the query parameter {name!r} is repeated")


async def validate_error_count(request: Request) -> None:
    """Reject a body with very many errors before FastAPI builds a dictionary for each."""
    body_field = request.scope["route"].body_field
    if body_field is None or (await request.body()).count(b",") < MAX_INSPECTED_ERRORS:
        return
    try:
        _get_adapter(body_field.field_info.annotation).validate_python(await request.json())
    except ValidationError as error:
        raise convert_pydantic_error(error) from None


@cache
def _get_adapter(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(model)


async def _parse_context_filter(
    request: Request,
    _: Annotated[
        str | None, Query(alias=_CONTEXT_PARAMETER, description=_CONTEXT_DESCRIPTION)
    ] = None,
) -> dict[str, str]:
    context = {
        name.removeprefix(_CONTEXT_PREFIX): value
        for name, value in request.query_params.items()
        if name.startswith(_CONTEXT_PREFIX)
    }
    try:
        _CONTEXT_ADAPTER.validate_python(context)
    except ValidationError as error:
        raise convert_pydantic_error(error) from None
    return context


type ContextFilter = Annotated[dict[str, str], Depends(_parse_context_filter)]
"""The `context.FEATURE` query parameters, by feature. Only a route with it accepts them."""
