"""`diagnose`, `evaluate` and `replay`, for both the command line and the `sortucb` package.

Each raises `UserError` for invalid input, and `EstimationError` if the log supports no estimate.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Unpack, get_args

from policy_core.evaluation.dataset import Granularity
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.off_policy import evaluate_target
from policy_core.evaluation.training_data import adapt_log_to_policy
from service.domain.errors import UserError
from service.offline.error_hints import format_error_with_hint
from service.offline.export import require_writable
from service.offline.ingest.fields import MODEL_FEATURE_FIELDS
from service.offline.ingest.files import get_source_paths
from service.offline.ingest.tables import TableSource
from service.offline.options import LogOptions, build_log_source, convert_to_list
from service.offline.reports.evaluate import build_evaluation_report
from service.offline.results import Diagnosis, Evaluation, ReplayComparison
from service.offline.targets.spec import TargetSource, parse_target
from service.offline.workspace import Workspace, open_workspace
lazy from policy_core.evaluation.diagnosis import fit_diagnostic_model
lazy from policy_core.evaluation.replay import replay_policy
lazy from policy_core.evaluation.replay_eligibility import select_replayable_rows
lazy from policy_core.policies import DEFAULT_POLICY, POLICIES
lazy from service.offline.reports.diagnose import build_diagnosis_report
lazy from service.offline.reports.fitted_scenario import write_fitted_scenario
lazy from service.offline.reports.replay import build_replay_report
lazy from service.simulation.command import validate_policy_names


def diagnose(
    log: TableSource | None = None,
    *,
    revenue: bool = False,
    scenario: str | PathLike[str] | None = None,
    **options: Unpack[LogOptions],
) -> Diagnosis:
    """Report CTR by size, position and ad, and the best size. Write the fit to `scenario`."""
    source = build_log_source(log, options).with_read_options(feature_fields=MODEL_FEATURE_FIELDS)
    scenario_path = Path(scenario) if scenario else None
    require_writable(scenario_path, *get_source_paths(log))
    with _open_command_workspace() as workspace:
        loaded_log = source.load_log(workspace, "shown", revenue)
        workspace.start_step("fitting the model")
        try:
            model = fit_diagnostic_model(loaded_log.log)
        except EstimationError as error:
            if scenario_path:
                raise
            return Diagnosis.from_report(build_diagnosis_report(loaded_log, str(error)))
        if scenario_path:
            write_fitted_scenario(loaded_log.log, model, scenario_path)
        return Diagnosis.from_report(build_diagnosis_report(loaded_log, model))


def evaluate(
    log: TableSource | None = None,
    target: TargetSource = "uniform",
    *,
    top: int | None = None,
    by: Granularity = "cell",
    revenue: bool = False,
    seed: int = 0,
    **options: Unpack[LogOptions],
) -> Evaluation:
    """Estimate the value of `target`: a value of `--target`, a list of ad ids, or a table."""
    source = build_log_source(log, options)
    _validate_granularity(by)
    with _open_command_workspace() as workspace:
        target_spec = parse_target(workspace, target, source.read_options.columns.get("ad"), top)
        if isinstance(target, str) and target != "uniform" and target in POLICIES:
            fields = [*MODEL_FEATURE_FIELDS, *["bids"] * revenue]
            source = source.with_read_options(feature_fields=fields)
        loaded_log = source.load_log(workspace, by, revenue)
        loaded_log.log.require_propensities()
        on_progress = workspace.start_step("computing the estimates")
        resolved_target = target_spec.resolve_target(loaded_log.log)
        result = evaluate_target(loaded_log.log, resolved_target, seed, on_progress)
        report = build_evaluation_report(loaded_log, target_spec.description, result)
        return Evaluation.from_report(report)


def replay(
    log: TableSource | None = None,
    policies: str | Sequence[str] = (),
    *,
    by: Granularity = "cell",
    runs: int = 5,
    horizon: int | None = None,
    revenue: bool = False,
    seed: int = 0,
    **options: Unpack[LogOptions],
) -> ReplayComparison:
    """Estimate the value of each of `policies` while it learns; by default, the default policy."""
    source = build_log_source(log, options)
    _validate_granularity(by)
    if runs < 1 or (horizon is not None and horizon < 2):
        raise UserError(f"runs must be at least 1 and horizon at least 2, not {runs}, {horizon}")
    policy_names = validate_policy_names(convert_to_list(policies)) or [DEFAULT_POLICY]
    # By cell, an outcome comes from another request, so a prediction would not describe it.
    fields = ["bids"] * revenue + list(MODEL_FEATURE_FIELDS) * (by == "page")
    source = source.with_read_options(feature_fields=fields)
    with _open_command_workspace() as workspace:
        loaded_log = source.load_log(workspace, by, revenue)
        replayable_log = select_replayable_rows(loaded_log.log)
        for name in policy_names:  # reject an incompatible policy before the first run
            adapt_log_to_policy(replayable_log, POLICIES[name])
        results = {}
        for name in policy_names:
            on_progress = workspace.start_step(f"replaying {name}")
            results[name] = replay_policy(
                replayable_log, POLICIES[name], runs, horizon, seed, on_progress
            )
        report = build_replay_report(loaded_log, replayable_log, results)
        return ReplayComparison.from_report(report)


@contextmanager
def _open_command_workspace() -> Iterator[Workspace]:
    """Open a workspace, and add its hint to the message of an `EstimationError`."""
    try:
        with open_workspace() as workspace:
            yield workspace
    except EstimationError as error:
        raise EstimationError(format_error_with_hint(error)) from None


def _validate_granularity(by: str) -> None:
    if by not in get_args(Granularity):
        raise UserError(f"by must be 'cell' or 'page', not {by!r}")
