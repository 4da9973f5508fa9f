"""Entity tags of slots and ads, and the If-Match check (RFC 9110)."""

from hashlib import blake2b
from typing import Annotated

from fastapi import Header

from service.domain.errors import PreconditionFailedError
from service.domain.slot import Slot

IfMatch = Annotated[
    list[str] | None,
    Header(description="An ETag from an earlier response. If it is stale, the response is 412."),
]


def compute_slot_etag(slot: Slot | None) -> str | None:
    """Return None if there is no slot. Revisions are global, so a recreated slot's tags differ."""
    return f'"{slot.revision}"' if slot else None


def compute_ad_etag(slot: Slot, ad_name: str) -> str | None:
    """Return None if there is no such ad. Changes to other ads do not change the tag."""
    if not slot.has_ad(ad_name):
        return None
    content = repr((slot.id, slot.get_ad(ad_name).to_dict())).encode()
    return f'"{blake2b(content, digest_size=12).hexdigest()}"'


def check_if_match(header_values: list[str] | None, etag: str | None) -> None:
    """Raise PreconditionFailedError unless the header is absent or matches `etag`."""
    if header_values is None:
        return
    if etag is None:
        raise PreconditionFailedError("If-Match is set, but the resource does not exist")
    if {"*", etag}.isdisjoint(tag.strip() for value in header_values for tag in value.split(",")):
        raise PreconditionFailedError(f"If-Match does not match the current ETag, {etag}")
