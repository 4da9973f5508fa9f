"""The interface through which a `CtrPlan` depends on a request's context and predicted CTRs."""

from typing import NamedTuple, Protocol

from policy_core.domain.request_features import ContextKeys
from policy_core.numeric.arrays import Floats, Ints


class RequestAdjustments(NamedTuple):
    """Multipliers of a plan's CTRs for a batch of requests. In sample 0 they are the means."""

    ad_multipliers: Floats  # [requests, samples, width]
    class_multipliers: Floats  # [requests, samples, classes]
    squared_ad_bounds: Floats  # [requests, width]
    """Added to the pruner's squared relative bound of that ad, in every class."""
    squared_class_bounds: Floats  # [requests, classes]
    """Added to the pruner's squared relative bound of that class."""
    is_greedy: bool = False
    """Nothing has been learned that could correct the predictions, so use sample 0 throughout."""
    affects_ads: bool = True
    """False if every ad multiplier is 1 and every squared ad bound is 0."""


class RequestEffects(Protocol):
    def compute_adjustments(
        self,
        contexts: ContextKeys,
        ads: Ints,  # [requests or 1, width], the eligible ads, padded with NO_AD
        predicted_ctrs: Floats | None,  # [requests, width], NaN where there is none
        sample_indices: Ints,  # [requests or 1, samples], into the plan's K samples
        excluded_ads: Ints | None = None,  # [requests, most exclusions], padded with NO_AD
    ) -> RequestAdjustments:
        """Return finite, positive multipliers, also for padding.

        With `excluded_ads`, every other active ad is eligible, whether or not it is in `ads`.
        """
