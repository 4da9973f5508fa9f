"""A plan that is being served, with its page distributions."""

from policy_core.domain.counts import Counts
from policy_core.domain.holdout import compute_holdout_share
from policy_core.domain.request import DEFAULT_REQUEST, Request
from policy_core.planning.plan import Plan
from policy_core.planning.policy import compute_plan_lifetime
from policy_core.planning.sampling import PageDistribution
from service.domain.slot import Slot
from service.runtime.clock import Clock


class CachedPlan:
    def __init__(self, slot: Slot, plan: Plan, counts: Counts, clock: Clock) -> None:
        self.slot = slot
        """The revision of the slot that the plan was built for."""
        self.plan = plan
        self.round_count = counts.round_count
        """The number of rounds in the counts that the plan was built from."""
        self.remaining_requests = compute_plan_lifetime(self.round_count)
        """The plan expires at zero, and is served until its replacement is built."""
        self.holdout_share = compute_holdout_share(slot.settings.holdout, counts)
        self._distributions = {
            DEFAULT_REQUEST: PageDistribution(plan, DEFAULT_REQUEST, self.holdout_share)
        }
        self.created_at = clock.get_monotonic_time()

    def get_distribution(self, request: Request) -> PageDistribution:
        """Return the cached distribution of a request without features: size ranges are few."""
        distribution = self._distributions.get(request)
        if distribution is None:
            distribution = PageDistribution(self.plan, request, self.holdout_share)
            self._distributions[request] = distribution
        return distribution
