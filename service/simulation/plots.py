"""Regret plots, drawn with matplotlib."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from policy_core.numeric.arrays import Floats
from policy_core.policies import POLICIES
from policy_core.simulation import Run
from policy_core.simulation.summary import compute_margin, compute_regret_curves
from service.domain.errors import UserError

type RunsByPolicy = Mapping[str, Sequence[Run]]


def validate_plot_path(path: Path) -> None:
    """Reject, before the simulation starts, a path that `save_figure` would fail on."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"cannot write {path}: the suffix must be .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: directory {path.parent} does not exist")


def save_figure(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=110)
    except (OSError, RuntimeError) as error:
        raise UserError(f"cannot write {path}: {error}") from None


def save_regret_plot(title: str, runs_by_policy: RunsByPolicy, path: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    draw_regret_curves(axes, runs_by_policy)
    axes.set_title(title, parse_math=False)
    axes.set_ylabel("regret, with its 95% interval")
    axes.legend()
    save_figure(figure, path)


def draw_regret_curves(axes: Axes, runs_by_policy: RunsByPolicy) -> None:
    for policy_name, runs in runs_by_policy.items():
        _draw_mean_with_interval(axes, policy_name, *compute_regret_curves(runs), marker="")
    axes.set(xlabel="round", xlim=(0, None), ylim=(0, None))


def draw_parameter_sweep(
    axes: Axes, parameter_name: str, runs_by_value: Mapping[float, RunsByPolicy]
) -> None:
    """Draw each policy's final regret against the parameter's value."""
    values = list(runs_by_value)
    for policy_name in runs_by_value[values[0]]:
        regrets = np.array(
            [[run.regret for run in runs_by_value[value][policy_name]] for value in values]
        )
        _draw_mean_with_interval(axes, policy_name, np.array(values), regrets.T, marker="o")
    axes.set(xlabel=parameter_name, xticks=values, ylim=(0, None))


def _draw_mean_with_interval(
    axes: Axes,
    policy_name: str,
    x: Floats,  # [points]
    regrets: Floats,  # [runs, points]
    marker: str,
) -> None:
    color = f"C{list(POLICIES).index(policy_name)}"
    mean, margin = regrets.mean(axis=0), compute_margin(regrets)
    axes.plot(x, mean, color=color, marker=marker, label=policy_name)
    axes.fill_between(x, mean - margin, mean + margin, color=color, alpha=0.2, linewidth=0)
    axes.grid(alpha=0.3)
