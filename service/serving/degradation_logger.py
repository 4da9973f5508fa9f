"""Logs the start and the end of a period of degraded responses."""

import logging

from service.runtime.clock import Clock

logger = logging.getLogger(__name__)

RECOVERY_INTERVAL_S = 5.0
"""A period ends after this long without a degraded response, which limits the log's rate."""


class DegradationLogger:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last_degraded_at: float | None = None

    def record_degradation(self, reason: str) -> None:
        if self._last_degraded_at is None:
            logger.warning("responses are degraded: %s", reason)
        self._last_degraded_at = self._clock.get_monotonic_time()

    def record_commit(self) -> None:
        if self._last_degraded_at is None:
            return
        if self._clock.get_monotonic_time() - self._last_degraded_at >= RECOVERY_INTERVAL_S:
            logger.info("responses are no longer degraded")
            self._last_degraded_at = None
