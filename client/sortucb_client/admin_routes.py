"""The routes that manage slots and read their history. Every failure raises `ApiError`."""

from collections.abc import Mapping
from datetime import date
from typing import Literal, Unpack

from sortucb_client.models import AdFields, JsonObject, SlotFields, TaggedDocument
from sortucb_client.session import HttpSession, encode_path_id, parse_json


class AdminRoutes:
    """A write with `if_match` fails with status 412 unless that is the current ETag."""

    _session: HttpSession

    async def list_slots(self) -> list[JsonObject]:
        slots: list[JsonObject] = (await self._session.fetch_json("GET", "/slots"))["slots"]
        return slots

    async def get_slot(self, slot: str) -> TaggedDocument:
        return await self._fetch_document("GET", _build_path(slot))

    async def put_slot(
        self, slot: str, *, if_match: str | None = None, **fields: Unpack[SlotFields]
    ) -> TaggedDocument:
        """Create a slot, or replace its ads and settings. Requires `ads` and `max_size`."""
        return await self._fetch_document("PUT", _build_path(slot), fields, if_match)

    async def patch_slot(
        self, slot: str, *, if_match: str | None = None, **fields: Unpack[SlotFields]
    ) -> TaggedDocument:
        """Change only the settings in `fields`."""
        return await self._fetch_document("PATCH", _build_path(slot), fields, if_match)

    async def delete_slot(self, slot: str, *, if_match: str | None = None) -> None:
        await self._session.send_request("DELETE", _build_path(slot), if_match=if_match)

    async def get_ad(self, slot: str, ad: str) -> TaggedDocument:
        return await self._fetch_document("GET", _build_path(slot, ad))

    async def put_ad(
        self, slot: str, ad: str, *, if_match: str | None = None, **fields: Unpack[AdFields]
    ) -> TaggedDocument:
        """Add an ad, or change its `fields`."""
        return await self._fetch_document("PUT", _build_path(slot, ad), fields, if_match)

    async def patch_ad(
        self, slot: str, ad: str, *, if_match: str | None = None, **fields: Unpack[AdFields]
    ) -> TaggedDocument:
        """Change the `fields` of an ad. Fails with status 404 if it is absent or removed."""
        return await self._fetch_document("PATCH", _build_path(slot, ad), fields, if_match)

    async def delete_ad(self, slot: str, ad: str, *, if_match: str | None = None) -> None:
        await self._session.send_request("DELETE", _build_path(slot, ad), if_match=if_match)

    async def get_stats(
        self,
        slot: str,
        *,
        from_date: date | str | None = None,
        to_date: date | str | None = None,
        by: Literal["day"] | None = None,
        context: Mapping[str, str] | None = None,
    ) -> JsonObject:
        query = _build_query({"from": from_date, "to": to_date, "by": by}, context)
        return await self._session.fetch_json("GET", f"{_build_path(slot)}/stats", query=query)

    async def get_explanation(
        self, slot: str, ad: str, *, context: Mapping[str, str] | None = None
    ) -> JsonObject:
        """Return why `ad` is or is not shown."""
        path = f"{_build_path(slot, ad)}/explanation"
        return await self._session.fetch_json("GET", path, query=_build_query({}, context))

    async def get_decision(self, decision_id: str) -> JsonObject:
        return await self._session.fetch_json("GET", f"/decisions/{encode_path_id(decision_id)}")

    async def get_metrics(self) -> str:
        """Return the metrics in Prometheus's text format."""
        return (await self._session.send_request("GET", "/metrics")).text

    async def check_liveness(self) -> JsonObject:
        return await self._session.fetch_json("GET", "/healthz")

    async def check_readiness(self) -> JsonObject:
        return await self._session.fetch_json("GET", "/readyz")

    async def _fetch_document(
        self, method: str, path: str, body: object = None, if_match: str | None = None
    ) -> TaggedDocument:
        response = await self._session.send_request(method, path, body, if_match=if_match)
        return TaggedDocument(parse_json(response), response.headers.get("etag"))


def _build_path(slot: str, ad: str | None = None) -> str:
    path = f"/slots/{encode_path_id(slot)}"
    return path if ad is None else f"{path}/ads/{encode_path_id(ad)}"


def _build_query(
    parameters: Mapping[str, object], context: Mapping[str, str] | None
) -> dict[str, str]:
    query = {name: str(value) for name, value in parameters.items() if value is not None}
    return query | {f"context.{feature}": value for feature, value in (context or {}).items()}
