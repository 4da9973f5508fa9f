"""The asyncio client, which also implements the blocking one."""

import logging
from collections.abc import Sequence
from typing import Self, Unpack

from sortucb_client.admin_routes import AdminRoutes
from sortucb_client.errors import ApiError
from sortucb_client.feedback_queue import DropCallback, FeedbackQueue, log_dropped_event
from sortucb_client.models import (
    FeedbackFields,
    FeedbackStatus,
    JsonObject,
    SelectedPage,
    SelectFields,
    SelectItem,
)
from sortucb_client.session import HttpSession

_logger = logging.getLogger("sortucb_client")


class AsyncClient(AdminRoutes):
    """A client for one event loop. Close it, or use `async with`, to send the queued feedback.

    `select_timeout_s` is the deadline of `select` and `select_batch`, `timeout_s` that of other
    requests, and `flush_timeout_s` that of `flush` and `close`. `on_feedback_error` receives each
    queued event that is dropped, and the reason.
    """

    def __init__(
        self,
        base_url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        select_timeout_s: float = 0.5,
        timeout_s: float = 30.0,
        flush_timeout_s: float = 10.0,
        max_queued_feedback: int = 100_000,
        on_feedback_error: DropCallback = log_dropped_event,
    ) -> None:
        self._session = HttpSession(base_url, api_key, timeout_s)
        self._select_timeout_s, self._flush_timeout_s = select_timeout_s, flush_timeout_s
        self._queue = FeedbackQueue(
            self.record_feedback_batch, max_queued_feedback, on_feedback_error
        )
        self._is_using_fallback = self._is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.close()

    async def select(
        self, slot: str, *, timeout_s: float | None = None, **fields: Unpack[SelectFields]
    ) -> SelectedPage:
        """Return a page, or during an outage `fallback`, else `baseline`, else the empty page.

        Raise `ApiError` if the service rejects the request. There is no retry.
        """
        body = _build_select_body(fields) | {"slot": slot}
        response = await self._post_selection("/select", body, timeout_s)
        if response is None:
            return SelectedPage.from_fallback(fields)
        return SelectedPage.from_response(response)

    async def select_batch(
        self,
        items: Sequence[SelectItem],
        *,
        distinct_ads: bool = False,
        timeout_s: float | None = None,
    ) -> list[SelectedPage | ApiError]:
        """Like `select` for each item, except that a rejected item's result is its error."""
        body = {"items": list(map(_build_select_body, items)), "distinct_ads": distinct_ads}
        response = await self._post_selection("/select/batch", body, timeout_s)
        if response is None:
            return list(map(SelectedPage.from_fallback, items))
        return list(map(_convert_select_result, items, response["results"], strict=True))

    async def send_feedback(
        self,
        decision_id: str | None,
        *,
        clicked: Sequence[str] | None = None,
        shown: Sequence[str] | None = None,
    ) -> bool:
        """Queue an event, without waiting for the service. Return whether it was queued.

        It is not queued if the queue is full, or if `decision_id` is None, as on a fallback page.
        """
        if self._is_closed:
            raise RuntimeError("the client is closed")
        if clicked is None and shown is None:
            raise ValueError("feedback requires clicked, shown or both")
        if decision_id is None:
            return False
        if not isinstance(decision_id, str):
            raise TypeError(f"decision_id must be a string, got {type(decision_id).__name__}")
        event = FeedbackFields(
            decision_id=decision_id,
            clicked=_copy_ad_ids("clicked", clicked),
            shown=_copy_ad_ids("shown", shown),
        )
        return self._queue.enqueue_event(event)

    async def record_feedback(
        self,
        decision_id: str,
        *,
        clicked: Sequence[str] | None = None,
        shown: Sequence[str] | None = None,
    ) -> FeedbackStatus:
        """Send an event immediately, without retries. Raise `ApiError` unless it is stored."""
        body = FeedbackFields(decision_id=decision_id, clicked=clicked, shown=shown)
        response = await self._session.fetch_json("POST", "/feedback", body)
        status: FeedbackStatus = response["status"]
        return status

    async def record_feedback_batch(
        self, items: Sequence[FeedbackFields]
    ) -> list[FeedbackStatus | ApiError]:
        """Send events immediately, without retries. Return one result per item."""
        response = await self._session.fetch_json("POST", "/feedback/batch", {"items": items})
        return [
            ApiError.from_detail(result["error"]) if "error" in result else result["status"]
            for result in response["results"]
        ]

    async def flush(self, timeout_s: float | None = None) -> bool:
        """Wait until the feedback queue is empty. Return False after a timeout."""
        return await self._queue.flush(self._flush_timeout_s if timeout_s is None else timeout_s)

    async def close(self) -> None:
        """Flush the feedback queue, and close the connections."""
        self._is_closed = True
        await self._queue.close(self._flush_timeout_s)
        await self._session.close()

    async def _post_selection(
        self, path: str, body: JsonObject, timeout_s: float | None
    ) -> JsonObject | None:
        """Return None if the service is unavailable. Log the first failure of each outage."""
        timeout_s = self._select_timeout_s if timeout_s is None else timeout_s
        try:
            response = await self._session.fetch_json("POST", path, body, timeout_s=timeout_s)
        except ApiError as error:
            if not error.is_retryable:
                raise
            if not self._is_using_fallback:
                _logger.warning("returning fallback pages: %s", error)
            self._is_using_fallback = True
            return None
        self._is_using_fallback = False
        return response


def _build_select_body(fields: SelectFields) -> JsonObject:
    _copy_ad_ids("fallback", fields.get("fallback"))  # a type error must not wait for an outage
    return {
        name: value for name, value in fields.items() if name != "fallback" and value is not None
    }


def _convert_select_result(item: SelectItem, result: JsonObject) -> SelectedPage | ApiError:
    if "error" not in result:
        return SelectedPage.from_response(result)
    error = ApiError.from_detail(result["error"])
    return SelectedPage.from_fallback(item) if error.is_retryable else error


def _copy_ad_ids(parameter_name: str, ads: Sequence[str] | None) -> list[str] | None:
    if ads is None:
        return None
    ad_ids = list(ads)
    if isinstance(ads, str) or not all(isinstance(ad, str) for ad in ad_ids):
        raise TypeError(f"{parameter_name} must be a list of string ad ids, got {ads!r}")
    return ad_ids
