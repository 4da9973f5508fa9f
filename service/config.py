"""The configuration of one installation, as plain values."""

from dataclasses import dataclass, field

from service.api_keys import ApiKeys


@dataclass(frozen=True)
class Config:
    # The URLs can contain passwords.
    database_url: str = field(repr=False)
    redis_url: str | None = field(default=None, repr=False)
    keys: ApiKeys = field(default_factory=ApiKeys)
    retention_days: float | None = None
    outage_buffer: int = 100_000
    redis_timeout_s: float = 0.025
    # Set at startup by service.processes.bootstrap.
    database_id: str = ""
    secret: bytes = field(default=b"", repr=False)
    is_cluster: bool | None = None
    """None if Redis was unavailable at startup."""
