"""One `/select` request between its validation and its stored decision."""

from bisect import bisect_left

from msgspec import Struct

from policy_core.domain.catalog import Page
from policy_core.domain.request import Request, exclude_ads
from policy_core.planning.request_validation import find_rule_conflict
from policy_core.planning.sampling import SampledPage
from service.domain.decision import Decision
from service.domain.errors import InvalidRequestError
from service.domain.experiment import Assignment
from service.schemas.serving import SelectRequest
from service.serving.cached_plan import CachedPlan
from service.serving.request_parsing import get_bids


class Selection(Struct, gc=False):
    """Ads are indices into `cached_plan.slot`."""

    message: SelectRequest
    cached_plan: CachedPlan
    is_store_available: bool
    request: Request
    unknown_candidates: list[str]
    baseline: Page | None = None
    assignment: Assignment | None = None

    @property
    def control_page(self) -> Page | None:
        """The baseline, if this request is in the control group."""
        return self.baseline if self.assignment and self.assignment.group == "control" else None

    def list_fixed_ads(self) -> list[str]:
        """Return the names of the ads that the page has whatever is sampled."""
        is_control = self.control_page is not None
        return (self.message.baseline if is_control else self.message.pinned) or []

    def exclude_ads(self, shown_names: set[str], reserved_names: set[str]) -> None:
        """Make ineligible the ads of a batch's earlier pages, and the fixed ads of later ones."""
        pinned_names = set(self.message.pinned or ())
        if self.control_page is None and (repeated_names := pinned_names & shown_names):
            raise InvalidRequestError(
                f"distinct_ads: pinned ad {min(repeated_names)!r} is on an earlier page"
            )
        slot = self.cached_plan.slot
        indices = slot.active_ad_indices
        names = (shown_names | reserved_names) - pinned_names
        self.request = exclude_ads(self.request, {indices[name] for name in indices.keys() & names})
        if self.control_page is None and (reason := find_rule_conflict(slot.catalog, self.request)):
            raise InvalidRequestError(f"distinct_ads: without the other pages' ads, {reason}")

    def get_served_page(self, sampled_page: SampledPage) -> SampledPage:
        """Propensities are conditional on the group, so a control page has probability 1."""
        if (page := self.control_page) is None:
            return sampled_page
        return SampledPage(page, 1.0, (1.0,) * len(page.ads), holdout=False)

    def build_decision(self, sampled_page: SampledPage, decision_id: int, now_ms: int) -> Decision:
        cached_plan, request, assignment = self.cached_plan, self.request, self.assignment
        slot, settings = cached_plan.slot, cached_plan.slot.settings
        page, propensity, marginals, holdout = self.get_served_page(sampled_page)
        baseline, numbering = self.baseline, slot.numbering
        return Decision(
            decision_id,
            slot.id,
            now_ms,
            now_ms + int(settings.feedback_window_s * 1000),
            slot.revision,
            settings.policy,
            cached_plan.plan.phase,
            numbering.get_numbers(page.ads),
            page.page_class,
            propensity,
            marginals,
            holdout,
            numbering.convert_request_to_numbers(request),
            values=self._get_values(page.ads),
            cost_per_ad=settings.cost_per_ad,
            holdout_share=cached_plan.holdout_share,
            experiment_group=assignment.group if assignment else None,
            treatment_share=settings.treatment_share if assignment else None,
            unit_hash=assignment.unit_hash if assignment else None,
            differs_from_baseline=sampled_page.page.ads != baseline.ads if baseline else None,
            request_id=self.message.request_id,
        )

    def _get_values(self, ads: tuple[int, ...]) -> tuple[float, ...]:
        """Return each ad's bid in this request, or else its value in the slot."""
        slot, request = self.cached_plan.slot, self.request
        slot_ads = slot.ads
        if self.control_page is not None:  # it may hold ineligible ads, which `request` omits
            bids = get_bids(self.message)
            named_ads = zip(slot.get_ad_names(ads), ads, strict=True)
            return tuple([bids.get(name, slot_ads[ad].value) for name, ad in named_ads])
        if request.values is None:
            return tuple([slot_ads[ad].value for ad in ads])
        candidates, values = request.candidates or (), []
        for ad in ads:
            bid = request.values[bisect_left(candidates, ad)]
            values.append(slot_ads[ad].value if bid is None else bid)
        return tuple(values)
