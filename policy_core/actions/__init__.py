"""Action spaces: which pages a catalog allows, for each page type."""

from policy_core.actions.base import ActionSpace
from policy_core.actions.feasible import FeasibleActions
from policy_core.actions.layouts import LayoutActionSpace
from policy_core.actions.ranked import RankedActionSpace
from policy_core.domain.catalog import Catalog
from policy_core.domain.request import DEFAULT_REQUEST, Request

__all__ = ["ActionSpace", "FeasibleActions", "get_action_space", "get_feasible_actions"]


def get_action_space(catalog: Catalog) -> ActionSpace:
    return RankedActionSpace(catalog) if catalog.layouts is None else LayoutActionSpace(catalog)


def get_feasible_actions(catalog: Catalog, request: Request = DEFAULT_REQUEST) -> FeasibleActions:
    return get_action_space(catalog).restrict(request)
