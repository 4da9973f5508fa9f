"""Field types and validators shared by the request and response models."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from service.schemas import limits

CONTROL_CHARACTERS = r"\x00-\x1f\x7f-\x9f"
ID_PATTERN = f"^[^{CONTROL_CHARACTERS}]+$"

# Assignments, not `type` statements: pydantic turns those into OpenAPI components.
Id = Annotated[str, Field(min_length=1, max_length=limits.MAX_ID_LENGTH, pattern=ID_PATTERN)]
Money = Annotated[float, Field(ge=0, le=limits.MAX_VALUE)]
Size = Annotated[int, Field(ge=0, le=limits.MAX_SIZE)]

# tests/service/schemas checks these literals against policy_core.
PhaseName = Literal["elimination", "sorting", "ucb"]
PolicyName = Literal[
    "sortucb-plus",
    "sortucb",
    "sortucb-s",
    "sortucb-sd",
    "combucb1",
    "mpmab-s",
    "thompson",
    "uniform",
]
HALF_LIFE_POLICIES: frozenset[PolicyName] = frozenset({"sortucb-plus", "thompson"})


class StrictModel(BaseModel):
    """A model that rejects unknown fields, non-finite numbers and type coercion."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, serialize_by_alias=True
    )


def reject_duplicates(label: str, items: Iterable[Hashable]) -> None:
    """Raise ValueError, naming `label` and the item, if an item occurs more than once."""
    for item, count in Counter(items).items():
        if count > 1:
            raise ValueError(f"duplicate {label}: {item!r}")
