"""The client's exceptions."""

from typing import Self

_RETRYABLE_CLIENT_STATUSES = 408, 429
_RETRYABLE_CODES = "store_unavailable", "not_stored", "internal_error", "no_response"


class ApiError(Exception):
    """A failed request or batch item. `status` is None unless it has its own HTTP response."""

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(code, message, status)
        self.code, self.message, self.status = code, message, status

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def is_retryable(self) -> bool:
        """Whether the cause is an outage, as opposed to the request itself."""
        if self.status is None:
            return self.code in _RETRYABLE_CODES
        return self.status >= 500 or self.status in _RETRYABLE_CLIENT_STATUSES

    @classmethod
    def from_detail(cls, detail: dict[str, str], status: int | None = None) -> Self:
        return cls(detail["code"], detail["message"], status)


class NoResponseError(ApiError):
    """The connection failed, the deadline passed, or the response was not the service's."""

    def __init__(self, message: str) -> None:
        super().__init__("no_response", message)
        self.args = (message,)
