"""The paper's experiments, written as a figure and a CSV file."""

import csv
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from policy_core.simulation import Run, World
from policy_core.simulation.paper_experiments import (
    CROWDING_REGIMES,
    PAPER_POLICY_NAMES,
    Experiment,
    build_experiments,
)
from policy_core.simulation.summary import compute_regret_interval
from service.simulation.plots import draw_parameter_sweep, draw_regret_curves, save_figure
from service.simulation.runner import Trial, run_trials

type ExperimentsByRegime = dict[str, list[Experiment]]
type RunsByScenario = dict[str, dict[str, list[Run]]]
"""Keyed by scenario name, then by policy name."""

_CSV_HEADER = "regime", "experiment", "setting", "best_size", "policy", "regret", "low", "high"


def run_paper_experiments(
    output_directory: Path, run_count: int, horizon: int, seed: int, process_count: int | None
) -> list[Path]:
    """Run every experiment and return the paths of the files written."""
    grid = {regime: build_experiments(regime, horizon) for regime in CROWDING_REGIMES}
    # Experiments share some scenarios, which are simulated once.
    scenarios = {
        scenario.name: scenario
        for experiments in grid.values()
        for experiment in experiments
        for scenario in experiment.instances.values()
    }
    trials = [
        Trial(scenario, name) for scenario in scenarios.values() for name in PAPER_POLICY_NAMES
    ]
    results: RunsByScenario = defaultdict(dict)
    for trial, runs in zip(trials, run_trials(trials, run_count, seed, process_count), strict=True):
        results[trial.scenario.name][trial.policy_name] = runs
    figure_path = output_directory / "experiments.png"
    csv_path = output_directory / "experiments.csv"
    save_figure(_build_figure(grid, results), figure_path)
    _write_csv(grid, results, csv_path)
    return [figure_path, csv_path]


def _build_figure(grid: ExperimentsByRegime, results: RunsByScenario) -> Figure:
    figure = Figure(figsize=(14, 7), layout="constrained")
    axes_rows = figure.subplots(len(grid), 4)
    for axes_row, (regime, experiments) in zip(axes_rows, grid.items(), strict=True):
        axes_row[0].set_ylabel(f"regret under {regime}")
        for axes, experiment in zip(axes_row, experiments, strict=True):
            runs_by_value = {
                value: results[scenario.name] for value, scenario in experiment.instances.items()
            }
            axes.set_title(experiment.title)
            if experiment.parameter_name:
                draw_parameter_sweep(axes, experiment.parameter_name, runs_by_value)
            else:
                draw_regret_curves(axes, *runs_by_value.values())
    handles, _ = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles))
    return figure


def _write_csv(grid: ExperimentsByRegime, results: RunsByScenario, path: Path) -> None:
    rows = [
        (
            regime,
            experiment_number,
            f"{value:g}",
            len(World(scenario).best_page()),
            policy_name,
            *compute_regret_interval(runs),
        )
        for regime, experiments in grid.items()
        for experiment_number, experiment in enumerate(experiments, start=1)
        for value, scenario in experiment.instances.items()
        for policy_name, runs in results[scenario.name].items()
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_CSV_HEADER, *rows])
