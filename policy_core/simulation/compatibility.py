"""Which parts of a scenario a policy can use."""

from dataclasses import replace
from typing import Any

import numpy as np

from policy_core.planning.policy import Feature, Policy
from policy_core.simulation.environment import World
from policy_core.simulation.run import Conditions
from policy_core.simulation.scenario import Scenario


def find_incompatibility(
    scenario: Scenario, policy: Policy[Any], conditions: Conditions
) -> str | None:
    """Return the reason that `policy` cannot run `scenario`, or None if it can."""
    catalog = World(scenario, scenario.horizon, conditions.half_life, send_context=False).catalog
    # An ad's value matters even if an event removes the ad before the horizon.
    catalog = replace(catalog, active=np.ones_like(catalog.active))
    is_required: dict[Feature, bool] = {
        "bids": scenario.has_bids,
        "pinned": any(kind.pinned for kind in scenario.requests),
    }
    features = (feature for feature in is_required if is_required[feature])
    return policy.find_incompatibility(catalog) or policy.find_unsupported_feature(features)


def list_withheld_fields(
    scenario: Scenario, policy: Policy[Any], conditions: Conditions
) -> list[Feature]:
    """Return the request fields that `scenario` defines and that are not sent to `policy`."""
    fields: list[tuple[Feature, object, bool]] = [
        ("context", scenario.context, conditions.send_context),
        ("predicted_ctr", scenario.predictions, conditions.send_predictions),
    ]
    return [
        name
        for name, definition, is_sent in fields
        if definition and not (is_sent and name in policy.supported_features)
    ]
