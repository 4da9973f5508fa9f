"""The Python client of the sortucb service."""

from sortucb_client.async_client import AsyncClient
from sortucb_client.blocking_client import Client
from sortucb_client.errors import ApiError, NoResponseError
from sortucb_client.models import (
    AdFields,
    CandidateFields,
    FeedbackFields,
    SelectedPage,
    SelectItem,
    SlotFields,
    TaggedDocument,
)

__all__ = [
    "AdFields",
    "ApiError",
    "AsyncClient",
    "CandidateFields",
    "Client",
    "FeedbackFields",
    "NoResponseError",
    "SelectItem",
    "SelectedPage",
    "SlotFields",
    "TaggedDocument",
]
