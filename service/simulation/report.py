"""The report of `sortucb simulate`: JSON-compatible data, and its rendering as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table

from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Run, Scenario, World
from policy_core.simulation.bounds import compute_regret_bounds, find_violated_assumption
from policy_core.simulation.compatibility import list_withheld_fields
from policy_core.simulation.summary import (
    compute_phase_entries,
    compute_regret_interval,
    find_modal_page,
)

type JsonObject = dict[str, Any]

_NUMERIC_HEADINGS = "regret", "95% interval", "lost"


def build_simulation_report(
    scenario: Scenario,
    conditions: Conditions,
    seed: int,
    runs_by_policy: Mapping[str, Sequence[Run]],
) -> JsonObject:
    final_world = World(scenario, scenario.horizon - 1)
    effects = final_world.context_effects
    return {
        "scenario": scenario.name,
        "horizon": scenario.horizon,
        "seed": seed,
        "conditions": asdict(conditions),
        "best_pages": [final_world.best_page(index) for index in range(len(scenario.requests))],
        "context": dict(effects.decode_context(effects.resolve_context()[0])),
        **_serialize_bounds(scenario, conditions),
        "policies": {
            name: _summarize_runs(runs)
            | {"withheld": list_withheld_fields(scenario, POLICIES[name], conditions)}
            for name, runs in runs_by_policy.items()
        },
    }


def _serialize_bounds(scenario: Scenario, conditions: Conditions) -> JsonObject:
    if conditions.holdout or conditions.click_delay:
        reason = "the theorems do not cover a holdout or delayed clicks"
        return {"bounds": None, "no_bounds": reason}
    bounds = compute_regret_bounds(scenario)
    return {"bounds": bounds and bounds._asdict(), "no_bounds": find_violated_assumption(scenario)}


def _summarize_runs(runs: Sequence[Run]) -> JsonObject:
    modal_pages = [find_modal_page(runs, index) for index in range(len(runs[0].final_pages))]
    regrets = [run.regret for run in runs]
    optimal_reward = sum(float(run.optimal_rewards[-1]) for run in runs)
    return {
        "regret": {**compute_regret_interval(runs)._asdict(), "runs": regrets},
        "share_lost": sum(regrets) / optimal_reward if optimal_reward > 0 else None,
        "phases": [entry._asdict() for entry in compute_phase_entries(runs)],
        "final_pages": [page and {"ads": page[0], "runs": page[1]} for page in modal_pages],
    }


def print_simulation_report(report: JsonObject) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    run_count = len(next(iter(report["policies"].values()))["regret"]["runs"])
    table = Table(box=None, pad_edge=False)
    for heading in ("policy", *_NUMERIC_HEADINGS, "phase: from round", "final page"):
        is_numeric = heading in _NUMERIC_HEADINGS
        table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for name, summary in report["policies"].items():
        table.add_row(name, *_format_row(summary, run_count))
    runs_text = f"{run_count} {'run' if run_count == 1 else 'runs'}"
    console.print(f"{report['scenario']}: {runs_text} of {report['horizon']:,} rounds\n")
    console.print(table)
    console.print("\nBest page:", " | ".join(map(_format_page, report["best_pages"])))
    if context := report["context"]:
        values = ", ".join(f"{feature}={value}" for feature, value in context.items())
        console.print(f"Pages are for the most frequent context: {values}")
    for name, summary in report["policies"].items():
        if summary["withheld"]:
            console.print(f"Not sent to {name}: {', '.join(summary['withheld'])}")
    if bounds := report["bounds"]:
        console.print(f"Theorem 1, upper bound on the regret of sortucb: {bounds['upper']:,.0f}")
        console.print(f"Theorem 2, lower bound (asymptotic only): {bounds['lower']:,.0f}")
    else:
        console.print(f"No bounds: {report['no_bounds']}.")


def _format_row(summary: JsonObject, run_count: int) -> list[str]:
    def format_run_share(entry: JsonObject) -> str:
        return "" if entry["runs"] == run_count else f" ({entry['runs']}/{run_count})"

    regret = summary["regret"]
    phases = [
        f"{entry['phase']}: {entry['round']:,}{format_run_share(entry)}"
        for entry in summary["phases"]
    ]
    pages = [
        _format_page(page["ads"]) + format_run_share(page) if page else "random"
        for page in summary["final_pages"]
    ]
    return [
        f"{regret['mean']:,.0f}",
        "" if regret["low"] is None else f"{regret['low']:,.0f}-{regret['high']:,.0f}",
        "" if summary["share_lost"] is None else f"{summary['share_lost']:.2%}",
        "\n".join(phases),
        "\n".join(pages),
    ]


def _format_page(ad_names: list[str]) -> str:
    return " ".join(ad_names) or "(empty)"
