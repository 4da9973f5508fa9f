"""The scenario file of `sortucb diagnose --scenario`."""

import json
from pathlib import Path

from pydantic import ValidationError

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.diagnosis import DiagnosticModel
from policy_core.simulation.calibration import calibrate_scenario
from service.domain.errors import UserError
from service.offline.export import write_atomically


def write_fitted_scenario(log: AggregatedLog, model: DiagnosticModel, path: Path) -> None:
    try:
        scenario = calibrate_scenario(log, model.fit, path.stem)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        raise UserError(f"the fitted scenario is invalid: {field}: {first_error['msg']}") from None
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(scenario.model_dump(exclude_defaults=True), indent=1))
