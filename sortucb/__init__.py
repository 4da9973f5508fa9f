"""The Python API: analysis of logs and data frames, and simulation of policies."""

from policy_core.evaluation.errors import EstimationError
from service.domain.errors import UserError
from service.offline.commands import diagnose, evaluate, replay
from service.offline.results import Diagnosis, Evaluation, ReplayComparison, ValueEstimate
from sortucb.simulation import SimulatedComparison, simulate

__all__ = [
    "Diagnosis",
    "EstimationError",
    "Evaluation",
    "ReplayComparison",
    "SimulatedComparison",
    "UserError",
    "ValueEstimate",
    "diagnose",
    "evaluate",
    "replay",
    "simulate",
]
