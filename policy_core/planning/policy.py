"""The policy interface, which the service, the simulator and replay all call."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from numpy.random import Generator

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog
from policy_core.domain.counts import EMPTY_COUNTS, Counts
from policy_core.domain.observations import Observations
from policy_core.planning.plan import Plan
from policy_core.planning.state import StateData, StateSchema, VersionedState

DEFAULT_SAMPLE_COUNT = 32
"""The number of samples in a plan, unless it will serve fewer rounds than that."""

REPLAN_GROWTH = 0.01
"""A plan expires when the round count has grown by this fraction."""

Feature = Literal[
    "sizes",
    "layouts",
    "value",
    "cost_per_ad",
    "empty_page",
    "half_life",
    "context",
    "max_per_group",
    "bids",
    "predicted_ctr",
    "pinned",
]
ALL_FEATURES: frozenset[Feature] = frozenset(get_args(Feature))

_INCOMPATIBILITY_MESSAGES: dict[Feature, str] = {
    "sizes": "needs layouts: it only ranks listed pages",
    "layouts": "does not support layouts: it builds pages from ranked ads",
    "value": "does not support ad values: it weights all clicks equally",
    "cost_per_ad": "does not support cost_per_ad: it maximises clicks",
    "empty_page": "does not support min_size 0: it never selects the empty page",
    "half_life": "does not support a half-life: it does not discount observations",
    "context": "does not support context_features: it learns one CTR per ad for all requests",
    "max_per_group": "does not support max_per_group: it assumes that any ads can share a page",
    "bids": "does not support a candidate's value: it weights all clicks equally",
    "predicted_ctr": "does not support predicted_ctr: it estimates CTRs from clicks alone",
    "pinned": "does not support pinned: it must select every ad of a page itself",
}


class UnsupportedCatalogError(ValueError):
    """The catalog uses a feature that the policy does not support."""


def compute_plan_lifetime(round_count: int) -> int:
    """Return the number of rounds to serve from a plan built after `round_count` rounds."""
    return max(1, int(REPLAN_GROWTH * round_count))


@dataclass(frozen=True)
class PolicyInput:
    catalog: Catalog
    counts: Counts
    now: float = 0.0
    """Seconds in the service, rounds in the simulator. Clock skew can make it decrease."""
    sample_count: int = DEFAULT_SAMPLE_COUNT
    batch_size: int = DEFAULT_SAMPLE_COUNT
    """The approximate number of rounds that the plan will serve."""
    prior_counts: Counts = EMPTY_COUNTS
    """Evidence that this slot did not observe. It never enters regret or lift."""
    observations: Observations | None = None
    """The impressions and clicks of requests with features. They may lag behind `counts`."""


@dataclass(frozen=True)
class Policy[StateT: VersionedState]:
    """A named planning function with the schema of its state.

    The state is None at first, and is never modified in place. It may come from another process,
    or from an earlier time with other settings, so it identifies cells by key and never by row.
    """

    name: str
    plan: Callable[[PolicyInput, StateT | None, Generator], tuple[Plan, StateT | None]]
    """A pure function. With no active ad any plan is valid: only empty pages are served."""
    supported_features: frozenset[Feature]
    state_schema: StateSchema[StateT]

    def load_state(self, data: StateData | None) -> StateT | None:
        """Migrate and validate decoded state. Raise `StateError` if it is invalid."""
        return self.state_schema.load(data)

    def find_incompatibility(self, catalog: Catalog) -> str | None:
        """Return the reason that this policy cannot serve `catalog`, or None if it can."""
        return self.find_unsupported_feature(_list_required_features(catalog))

    def find_unsupported_feature(self, features: Iterable[Feature]) -> str | None:
        """Return the reason that this policy refuses one of `features`, or None."""
        for feature in features:
            if feature not in self.supported_features:
                return f"policy {self.name} {_INCOMPATIBILITY_MESSAGES[feature]}"
        return None

    def validate_catalog(self, catalog: Catalog) -> None:
        """Raise `UnsupportedCatalogError` if this policy cannot serve `catalog`."""
        if reason := self.find_incompatibility(catalog):
            raise UnsupportedCatalogError(reason)


def _list_required_features(catalog: Catalog) -> list[Feature]:
    is_required: dict[Feature, bool] = {
        "layouts" if get_action_space(catalog).has_layouts else "sizes": True,
        "value": bool((catalog.values[catalog.active] != 1).any()),
        "cost_per_ad": catalog.cost_per_ad > 0,
        "empty_page": catalog.min_size == 0,
        "half_life": catalog.half_life is not None,
        "context": bool(catalog.context_features),
        "max_per_group": catalog.max_per_group is not None,
    }
    return [feature for feature in is_required if is_required[feature]]
