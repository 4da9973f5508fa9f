"""The ground truth of a scenario: every page's click-through rates, and the optimal pages."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from policy_core.actions import FeasibleActions, get_action_space, get_feasible_actions
from policy_core.domain.catalog import NO_AD, NO_GROUP, Catalog, Page
from policy_core.domain.request import Request, resolve_eligibility
from policy_core.numeric.arrays import Floats, Ints
from policy_core.simulation.context_effects import ContextEffects, CtrMultipliers
from policy_core.simulation.oracle import Oracle
from policy_core.simulation.scenario import RequestKind, Scenario

type ContextValues = Mapping[str, str] | None
"""Values by feature. A feature that is omitted takes its most frequent value."""


class World:
    """A scenario after the events of its first `round_count` rounds, without its `swing`."""

    def __init__(
        self,
        scenario: Scenario,
        round_count: int = 0,
        half_life: float | None = None,
        *,
        send_context: bool = True,
        send_predictions: bool = True,
    ) -> None:
        self.scenario = scenario
        self.sends_predictions = send_predictions and scenario.predictions is not None
        self._ctrs_by_ad, active_names = dict(scenario.ads), set(scenario.ads)
        for event in scenario.events:
            if event.round <= round_count:
                self._ctrs_by_ad |= event.ads
                active_names = (active_names | set(event.ads)) - set(event.remove)
        self.ad_names = list(self._ctrs_by_ad)
        self.ad_indices = {name: index for index, name in enumerate(self.ad_names)}
        self.catalog = Catalog(
            active=np.array([name in active_names for name in self.ad_names]),
            values=np.array([scenario.values.get(name, 1.0) for name in self.ad_names]),
            max_size=scenario.max_size,
            min_size=scenario.min_size,
            cost_per_ad=scenario.cost_per_ad,
            horizon=scenario.horizon,
            half_life=half_life,
            layouts=tuple(self._layouts.values()) if scenario.layouts else None,
            groups=self._number_groups() if scenario.groups else None,
            max_per_group=scenario.max_per_group,
            context_features=tuple(scenario.context) if send_context else (),
        )

    def click_rates(self, ads: Sequence[str], context: ContextValues = None) -> list[float]:
        """Return the click probability of each ad on the page `ads`."""
        page, (by_ad, by_size) = self.build_page(ads), self._compute_multipliers(context)
        ctrs = self.compute_page_ctrs(page) * by_ad[0, list(page.ads)] * by_size[0, len(ads) - 1]
        return [min(float(ctr), 1.0) for ctr in ctrs]

    def best_page(self, kind: int = 0, context: ContextValues = None) -> list[str]:
        """Return the best page for `scenario.requests[kind]`, without drop-out or bids."""
        multipliers = self._compute_multipliers(
            context, self.scenario.requests[kind].click_multiplier
        )
        pages = self.oracle.find_best_pages(self.feasible_sets[kind].batch, multipliers)
        return self.get_ad_names(pages.ads[0].tolist())

    def get_optimal_reward(
        self, kind: int = 0, context: ContextValues = None, time_multiplier: float = 1.0
    ) -> float:
        """Return the expected net reward of the best page, with CTRs times `time_multiplier`."""
        multiplier = time_multiplier * self.scenario.requests[kind].click_multiplier
        batch, multipliers = (
            self.feasible_sets[kind].batch,
            self._compute_multipliers(context, multiplier),
        )
        return float(self.oracle.compute_optimal_rewards(batch, multipliers)[0])

    def build_page(self, names: Sequence[str]) -> Page:
        if names and get_action_space(self.catalog).has_layouts:
            return self._layouts[tuple(names)]
        return Page(tuple(self.ad_indices[name] for name in names))

    def get_ad_names(self, ads: Sequence[int]) -> list[str]:
        return [self.ad_names[ad] for ad in ads if ad != NO_AD]

    def compute_page_ctrs(self, page: Page) -> Floats:  # [size]
        """Return the CTRs before the effects of any context."""
        ads, size = np.array(page.ads, dtype=np.int64), len(page.ads)
        return self.compute_cell_ctrs(ads, page.page_class, size, np.arange(size))

    def compute_cell_ctrs(
        self, ad: Ints, page_class: Ints | int, size: Ints | int, position: Ints
    ) -> Floats:  # [cells]
        # An ad has CTRs in one of the two tables, and zeros in the other.
        ctrs = self.ctrs_by_size[ad, size - 1] + self.ctrs_by_class[ad, page_class]
        return np.asarray(ctrs * self.position_weights[size - 1, position])

    @cached_property
    def requests(self) -> list[Request]:  # [request kinds]
        """The requests in the most frequent context, without drop-out, bids or predictions."""
        active_indices = {self.ad_names[ad]: ad for ad in self.catalog.active_ads.tolist()}
        return [self._build_request(kind, active_indices) for kind in self.scenario.requests]

    @cached_property
    def feasible_sets(self) -> list[FeasibleActions]:  # [request kinds]
        return [get_feasible_actions(self.catalog, request) for request in self.requests]

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle(self)

    @cached_property
    def context_effects(self) -> ContextEffects:
        return ContextEffects(self.scenario)

    @cached_property
    def ctrs_by_size(self) -> Floats:  # [ads, sizes]
        zeros = [0.0] * self.scenario.max_size
        return np.array(
            [ctrs if isinstance(ctrs, list) else zeros for ctrs in self._ctrs_by_ad.values()]
        )

    @cached_property
    def position_weights(self) -> Floats:  # [sizes, positions], 0 where position >= size
        max_size = self.scenario.max_size
        weights = np.zeros((max_size, max_size))
        weights[np.tril_indices(max_size)] = np.concatenate(self.scenario.weights_by_size)
        return weights

    @cached_property
    def ctrs_by_class(self) -> Floats:  # [ads, 1 + classes]
        class_names = self.scenario.class_names
        table = np.zeros((len(self.ad_names), 1 + len(class_names)))
        for row, ctrs in zip(table, self._ctrs_by_ad.values(), strict=True):
            if isinstance(ctrs, dict):
                row[1:] = [ctrs.get(name, 0.0) for name in class_names]
        return table

    @cached_property
    def _layouts(self) -> dict[tuple[str, ...], Page]:
        """The layouts whose ads have all been added, by their ad names."""
        class_names = self.scenario.class_names
        return {
            tuple(layout.ads): Page(
                tuple(self.ad_indices[name] for name in layout.ads),
                class_names.index(layout.class_name) + 1,
            )
            for layout in self.scenario.layouts or []
            if all(name in self.ad_indices for name in layout.ads)
        }

    def _number_groups(self) -> Ints:  # [ads]
        groups = self.scenario.groups
        numbers = {group: number for number, group in enumerate(dict.fromkeys(groups.values()))}
        return np.array([numbers[groups[ad]] if ad in groups else NO_GROUP for ad in self.ad_names])

    def _build_request(self, kind: RequestKind, active_indices: Mapping[str, int]) -> Request:
        scenario, effects, candidates = self.scenario, self.context_effects, kind.candidates
        if candidates is None and (scenario.dropout or scenario.has_bids or self.sends_predictions):
            candidates = list(active_indices)
        request = resolve_eligibility(
            active_indices, kind.min_size, kind.max_size, candidates, kind.exclude
        )
        if kind.exclude and not request.restricts_ads:  # keep the kind in one stratum across events
            request = request._replace(candidates=tuple(active_indices.values()))
        if self.catalog.context_features:
            request = request._replace(context=effects.decode_context(effects.resolve_context()[0]))
        return request._replace(pinned=tuple(self.ad_indices[name] for name in kind.pinned))

    def _compute_multipliers(
        self, context: ContextValues, multiplier: float = 1.0
    ) -> CtrMultipliers:
        effects = self.context_effects
        return effects.compute_multipliers(effects.resolve_context(context)).scale(multiplier)
