"""The aggregated log: a sufficient statistic for every offline estimate."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from policy_core.actions import FeasibleActions, get_action_space
from policy_core.domain.catalog import MAX_SIZE, Catalog
from policy_core.domain.cells import POLICY_GROUP, Stratum
from policy_core.domain.request import Request
from policy_core.evaluation.errors import EstimationError, MissingPropensityError
from policy_core.evaluation.limits import MAX_POLICY_ADS
from policy_core.evaluation.rows import AggregatedRows
from policy_core.numeric.arrays import Bools, Floats, Ints, group_indices_by_label

Granularity = Literal["cell", "page"]


@dataclass(frozen=True, eq=False)
class AggregatedLog:
    rows: AggregatedRows
    catalog: Catalog
    """Every ad and size that was ever eligible. A request restricts it to those of its time."""
    requests: list[Request]
    ad_names: list[str]
    class_names: list[str] = field(default_factory=list)
    granularity: Granularity = "cell"
    has_decision_ids: bool = True
    has_positions: bool = True
    has_propensities: bool = True
    has_only_clicked_pages: bool = False
    request_groups: Ints | None = None  # [requests]
    """Each request's `Stratum.group_index`. By default, `POLICY_GROUP`."""
    request_costs: Floats | None = None  # [requests]
    """The `cost_per_ad` in force at each request. By default, the catalog's."""

    @property
    def decision_count(self) -> float:
        return float(self.rows.decision_count.sum())

    @property
    def impression_count(self) -> int:
        return int(self.rows.row_count @ self.rows.has_ad.sum(axis=1))

    @property
    def click_count(self) -> int:
        return int(self.rows.row_count @ self.rows.click.sum(axis=1))

    @property
    def max_click_value(self) -> float:
        logged_maximum = self.rows.get_click_values(self.catalog).max(initial=0)
        return float(self.catalog.values.max(initial=logged_maximum))

    @cached_property
    def stratum_keys(self) -> Ints:  # [requests]
        groups = POLICY_GROUP if self.request_groups is None else self.request_groups
        group_list = np.broadcast_to(groups, len(self.requests)).tolist()
        strata = map(Stratum.from_request, self.requests, group_list, strict=True)
        return np.array([stratum.key for stratum in strata])

    def count_group_decisions(self, group_index: int) -> float:
        if self.request_groups is None:
            return self.decision_count * (group_index == POLICY_GROUP)
        is_in_group = self.request_groups[self.rows.request_index] == group_index
        return float(self.rows.decision_count @ is_in_group)

    def compute_mean_cost(self, page_sizes: Floats | Ints) -> float:
        """Return the cost per decision if each group of `rows` had pages of its `page_sizes`."""
        rows, costs = self.rows, self.request_costs
        cost_per_ad = self.catalog.cost_per_ad if costs is None else costs[rows.request_index]
        return float((cost_per_ad * page_sizes) @ rows.decision_count) / self.decision_count

    def filter_rows(self, mask: Bools) -> AggregatedLog:
        return replace(self, rows=self.rows[mask])

    def with_unit_values(self) -> AggregatedLog:
        """Return a copy whose reward is the click count: every value is 1 and `cost_per_ad` 0."""
        catalog = replace(self.catalog, values=np.ones(self.catalog.ad_count), cost_per_ad=0.0)
        return replace(self, catalog=catalog, request_costs=None)

    def group_by_request(self) -> Iterator[tuple[FeasibleActions, Ints]]:
        """Yield each distinct request's feasible actions and its indices into `rows`."""
        action_space = get_action_space(self.catalog)
        for request_index, indices in group_indices_by_label(self.rows.request_index):
            yield action_space.restrict(self.requests[request_index]), indices

    def require_unclicked_pages(self) -> None:
        if self.has_only_clicked_pages:
            raise EstimationError(
                "the log keeps only clicked pages. Without the pages that had no click, every "
                "size earns a click per page by construction, and its CTRs are inflated"
            )

    def require_propensities(self) -> None:
        """Raise `EstimationError` unless the rows can be importance-weighted."""
        self.require_unclicked_pages()
        if not self.has_propensities:
            raise MissingPropensityError(self.granularity)
        if not self.has_positions and self.catalog.max_size > 1:
            raise EstimationError("the log has pages of several ads, but no position column")

    def require_policy_limits(self, subject: str) -> None:
        """Raise `EstimationError`, naming `subject`, if the catalog is too large for a policy."""
        catalog = self.catalog
        if catalog.max_size > MAX_SIZE or catalog.ad_count > MAX_POLICY_ADS:
            raise EstimationError(
                f"{subject} supports at most {MAX_SIZE} positions and {MAX_POLICY_ADS:,} ads; "
                f"the log has {catalog.max_size} and {catalog.ad_count:,}"
            )
