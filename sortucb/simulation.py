"""`sortucb.simulate` and its typed result."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from policy_core.numeric.intervals import Interval
from service.offline.options import convert_to_list
from service.offline.reports.report import (
    INTERVAL_HEADER,
    DotChart,
    OfflineReport,
    Section,
    format_interval,
)
from service.offline.results import ReportedResult
lazy from policy_core.simulation import Conditions
lazy from service.simulation.command import simulate_scenario


class SimulatedRegret(Struct, frozen=True):
    mean: float
    low: float | None
    high: float | None
    runs: list[float]


class SimulatedPolicy(Struct, frozen=True):
    regret: SimulatedRegret
    share_lost: float | None


class SimulatedComparison(ReportedResult, frozen=True):
    scenario: str
    horizon: int
    seed: int
    best_pages: list[list[str]]
    policies: dict[str, SimulatedPolicy]


def simulate(
    scenario: str | Path,
    policies: str | Sequence[str] = (),
    *,
    runs: int = 5,
    horizon: int | None = None,
    seed: int = 0,
    batch: int | None = None,
    holdout: float | Literal["auto"] = 0.0,
    click_delay: float = 0.0,
    delay_law: Literal["exponential", "pareto"] = "exponential",
    half_life: float | None = None,
    send_context: bool = True,
    send_predictions: bool = True,
    cores: int = 1,
) -> SimulatedComparison:
    """Run `policies` on a scenario file or a built-in scenario, and report their regret.

    With `cores` above 1, a script needs an `if __name__ == "__main__"` guard.
    """
    conditions = Conditions(
        batch, holdout, click_delay, delay_law, half_life, send_context, send_predictions
    )
    output = simulate_scenario(
        scenario,
        policies=convert_to_list(policies),
        runs=runs,
        horizon=horizon,
        seed=seed,
        conditions=conditions,
        cores=cores,
    )
    return SimulatedComparison.from_report(
        _build_report(json.loads(json.dumps(output.report)), runs)
    )


def _build_report(json_fields: dict[str, Any], run_count: int) -> OfflineReport:
    table, points = [["policy", "regret", INTERVAL_HEADER]], {}
    for name, summary in json_fields["policies"].items():
        regret = summary["regret"]
        has_interval = regret["low"] is not None
        keys = ("mean", "low", "high") if has_interval else ("mean",) * 3
        points[name] = Interval(*(regret[key] for key in keys))
        value_text, interval_text = format_interval(points[name])
        table.append([name, value_text, interval_text if has_interval else ""])
    description = "The expected reward lost to the best page, as a mean over the runs."
    pages = " | ".join(", ".join(page) or "(empty)" for page in json_fields["best_pages"])
    return OfflineReport(
        title=f"Simulation of {json_fields['scenario']}",
        conclusion=f"The best page is {pages}.",
        statistics={"runs": f"{run_count:,}", "rounds": f"{json_fields['horizon']:,}"},
        sections=[Section("Regret", description, table, DotChart("regret", points))],
        notes=[],
        json_fields=json_fields,
    )
