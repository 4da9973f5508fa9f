"""The memory limit on decisions that the store has not acknowledged."""

from collections.abc import Callable
from dataclasses import dataclass

from service.domain.decision import Decision

_ADS_PER_WEIGHT_UNIT = 50


def compute_weight(decision: Decision) -> int:
    """Return 1, plus more for a long `candidates` or `exclude`, so that weight bounds memory."""
    request = decision.request
    return 1 + len(request.candidates or request.exclude) // _ADS_PER_WEIGHT_UNIT


@dataclass(slots=True)
class OutageBuffer:
    """The capacity, in units of weight, that the decision writers of one worker share."""

    free_capacity: int
    on_drop: Callable[[int], None]
    """Called with the number of decisions that will never be stored."""
