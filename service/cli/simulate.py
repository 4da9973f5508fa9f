"""`sortucb simulate`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from service.cli.log_options import Seed
from service.domain.errors import UserError
lazy from policy_core.domain.holdout import HoldoutSetting
lazy from policy_core.policies import POLICIES
lazy from policy_core.simulation import Conditions
lazy from service.simulation.command import simulate_scenario
lazy from service.simulation.plots import save_regret_plot, validate_plot_path
lazy from service.simulation.report import print_simulation_report

Horizon = Annotated[int | None, Option(min=2, max=10**9, help="Rounds per run.")]
RunCount = Annotated[int, Option("--runs", min=1, max=10_000, help="Runs per policy.")]
ProcessCount = Annotated[
    int | None, Option("--cores", min=1, max=256, help="Worker processes; default: one per core.")
]


def run_simulate(
    scenario: Annotated[str, Argument(help="A scenario file, or a built-in name like ads-20x4.")],
    extra_policy_names: Annotated[
        list[str] | None, Argument(metavar="POLICY", help="Further policies, as in --policy a b c.")
    ] = None,
    policy_names: Annotated[
        list[str] | None, Option("--policy", help="One or more policies.")
    ] = None,
    run_count: RunCount = 5,
    horizon: Horizon = None,
    seed: Seed = 0,
    batch_size: Annotated[
        int | None,
        Option("--batch", min=1, max=10**6, help="Rounds per plan; default: 1% of elapsed rounds."),
    ] = None,
    holdout: Annotated[
        str, Option(metavar="SHARE", help="The share of uniformly random pages: 0 to 1, or auto.")
    ] = "0",
    click_delay: Annotated[
        float, Option(min=0, max=1e9, help="The mean click delay, in rounds.")
    ] = 0.0,
    delay_distribution: Annotated[
        Literal["exponential", "pareto"],
        Option("--delay-law", help="The click delay distribution; pareto is heavy-tailed."),
    ] = "exponential",
    half_life: Annotated[
        float | None, Option(min=1, max=1e12, help="The half-life of evidence, in rounds.")
    ] = None,
    withhold_context: Annotated[
        bool, Option("--no-context", help="Do not send the scenario's context to the policies.")
    ] = False,
    withhold_predictions: Annotated[
        bool, Option("--no-predictions", help="Do not send the scenario's predicted CTRs.")
    ] = False,
    plot_path: Annotated[
        Path | None, Option("--plot", help="Write the regret curves: .png, .svg or .pdf.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of the table.")] = False,
    process_count: ProcessCount = None,
) -> None:
    """Run policies on a scenario with known click rates, and report their regret."""
    arguments = [scenario, *(extra_policy_names or [])]
    # In `--policy a b SCENARIO`, b is parsed as the first positional argument.
    scenario_name = next((argument for argument in arguments if argument not in POLICIES), scenario)
    arguments.remove(scenario_name)
    conditions = Conditions(
        batch_size,
        _parse_holdout(holdout),
        click_delay,
        delay_distribution,
        half_life,
        send_context=not withhold_context,
        send_predictions=not withhold_predictions,
    )
    if plot_path:
        validate_plot_path(plot_path)
    report, runs_by_policy = simulate_scenario(
        scenario_name,
        policies=[*(policy_names or []), *arguments],
        runs=run_count,
        horizon=horizon,
        seed=seed,
        conditions=conditions,
        cores=process_count,
    )
    if as_json:
        print(json.dumps(report))
    else:
        print_simulation_report(report)
    if plot_path:
        save_regret_plot(report["scenario"], runs_by_policy, plot_path)


def _parse_holdout(text: str) -> HoldoutSetting:
    if text == "auto":
        return "auto"
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise UserError(f'--holdout must be "auto" or a number from 0 to 1, not {text!r}')
