"""Errors whose messages are written for users."""


class UserError(Exception):
    """An error that the CLI prints as one line, without a traceback."""


class ServiceError(UserError):
    """A request that failed without changing state. `code` is part of the public API."""

    code = "internal_error"

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": str(self)}


class InvalidRequestError(ServiceError):
    code = "invalid_request"


class UnsupportedSettingError(ServiceError):
    code = "unsupported_setting"


class UnknownSlotError(ServiceError):
    code = "unknown_slot"

    def __init__(self, slot_name: str) -> None:
        super().__init__(f"there is no slot {slot_name!r}")


class UnknownAdError(ServiceError):
    code = "unknown_ad"


class UnknownDecisionError(ServiceError):
    code = "unknown_decision"


class AdNotOnPageError(ServiceError):
    code = "ad_not_on_page"

    def __init__(self, ad_name: str) -> None:
        super().__init__(f"ad {ad_name!r} is not on the page that was served")


class ShownConflictError(ServiceError):
    code = "shown_conflict"


class WindowClosedError(ServiceError):
    code = "window_closed"


class DecisionNotRetainedError(ServiceError):
    code = "not_kept"


class DecisionNotStoredError(ServiceError):
    code = "not_stored"


class StoreUnavailableError(ServiceError):
    """A store operation failed or timed out. A write may still have been applied."""

    code = "store_unavailable"

    def __init__(self, store_name: str, cause: object) -> None:
        reason = " ".join(str(cause).partition("\n")[0].split()) or "the operation timed out"
        super().__init__(f"{store_name} is unavailable: {reason}")
        self.store_name = store_name

    def to_dict(self) -> dict[str, str]:
        # The cause can contain host and user names, so it is logged but not sent to clients.
        return {"code": self.code, "message": f"{self.store_name} is unavailable; try again"}


class PreconditionFailedError(ServiceError):
    code = "precondition_failed"
