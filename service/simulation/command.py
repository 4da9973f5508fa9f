"""The work of `sortucb simulate`, which the command line and the Python package share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Run, Scenario
from policy_core.simulation.click_delay import DelayDistribution
from policy_core.simulation.compatibility import find_incompatibility
from policy_core.simulation.scenario import MAX_ROUNDS
from policy_core.simulation.simulator import DEFAULT_CONDITIONS, MAX_BATCH_SIZE
from service.domain.errors import UserError
from service.scenario_files import load_scenario
from service.simulation.report import JsonObject, build_simulation_report
from service.simulation.runner import Trial, run_trials

_DEFAULT_POLICY_NAMES = ("sortucb-plus", "thompson", "sortucb", "sortucb-sd")


class SimulationOutput(NamedTuple):
    report: JsonObject
    """The value that `--json` prints."""
    runs_by_policy: Mapping[str, Sequence[Run]]


def simulate_scenario(
    scenario: str | Path | Scenario,
    *,
    policies: Sequence[str] = (),
    runs: int = 5,
    horizon: int | None = None,
    seed: int = 0,
    conditions: Conditions = DEFAULT_CONDITIONS,
    cores: int | None = None,
) -> SimulationOutput:
    """Run `policies`, or the default ones that support `scenario`. Bad input is a `UserError`."""
    _validate_options(runs, horizon, conditions, cores)
    scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    if horizon:
        scenario = scenario.changed(horizon=horizon)
    names = _select_policies(validate_policy_names(policies), scenario, conditions)
    trials = [Trial(scenario, name, conditions) for name in names]
    runs_by_policy = dict(zip(names, run_trials(trials, runs, seed, cores), strict=True))
    report = build_simulation_report(scenario, conditions, seed, runs_by_policy)
    return SimulationOutput(report, runs_by_policy)


def validate_policy_names(names: Sequence[str]) -> list[str]:
    """Return `names` in order without duplicates, or raise `UserError` for an unknown name."""
    for name in names:
        if name not in POLICIES:
            raise UserError(f"there is no policy {name!r}; choose from {', '.join(POLICIES)}")
    return list(dict.fromkeys(names))


def _validate_options(
    runs: int, horizon: int | None, conditions: Conditions, cores: int | None
) -> None:
    ranges = {
        "runs": (runs, 1, 10_000),
        "horizon": (horizon, 2, MAX_ROUNDS),
        "cores": (cores, 1, 256),
        "batch": (conditions.batch, 1, MAX_BATCH_SIZE),
        "holdout": (None if conditions.holdout == "auto" else conditions.holdout, 0, 1),
        "click_delay": (conditions.click_delay, 0, 10**9),
        "half_life": (conditions.half_life, 1, 10**12),
    }
    for name, (value, low, high) in ranges.items():
        if value is not None and not (isinstance(value, int | float) and low <= value <= high):
            allowed = '"auto" or ' * (name == "holdout") + f"a number from {low} to {high:,}"
            raise UserError(f"{name} must be {allowed}, not {value!r}")
    if conditions.delay_law not in get_args(DelayDistribution):
        raise UserError(f"delay_law must be exponential or pareto, not {conditions.delay_law!r}")


def _select_policies(
    requested_names: list[str], scenario: Scenario, conditions: Conditions
) -> list[str]:
    """Return `requested_names` or, if it is empty, the default policies that support `scenario`."""
    names = []
    for name in requested_names or _DEFAULT_POLICY_NAMES:
        incompatibility = find_incompatibility(scenario, POLICIES[name], conditions)
        if not incompatibility:
            names.append(name)
        elif requested_names:
            raise UserError(incompatibility)
    return names
