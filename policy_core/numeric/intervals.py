"""Point estimates with 95% intervals."""

from math import exp, sqrt
from typing import NamedTuple, Self

Z_95 = 1.96
_MAX_LOG_MARGIN = 50
"""Caps the half-width of a log-normal interval, so that `exp` cannot overflow."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def from_normal(cls, value: float, variance: float) -> Self:
        margin = Z_95 * sqrt(variance)
        return cls(value, value - margin, value + margin)

    @classmethod
    def from_log_normal(cls, value: float, log_variance: float) -> Self:
        factor = exp(min(Z_95 * sqrt(log_variance), _MAX_LOG_MARGIN))
        return cls(value, value / factor, value * factor)

    def subtract(self, amount: float) -> Interval:
        return Interval(self.value - amount, self.low - amount, self.high - amount)

    def scale(self, factor: float) -> Interval:
        """Multiply the estimate and its limits by a non-negative `factor`."""
        return Interval(self.value * factor, self.low * factor, self.high * factor)

    def cap(self, maximum: float) -> Interval:
        return Interval(min(self.value, maximum), min(self.low, maximum), min(self.high, maximum))
