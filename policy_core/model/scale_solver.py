"""Solve the fixed point of the prior scales by adaptive over-relaxation.

The plain update converges slowly when each term has little data. So a scale's step is multiplied by
a factor that grows while its direction is constant, and shrinks when it reverses.
"""

from math import log

import numpy as np

from policy_core.model.state import PriorScales
from policy_core.numeric.arrays import Floats

_TOLERANCE = 0.03
_MAX_LOG_STEP = 0.7
_MIN_LOG_SCALE = log(1e-3)


class ScaleSolver:
    def __init__(self) -> None:
        self._factors: Floats = np.ones(4)
        self._steps: Floats = np.zeros(4)
        self.is_converged = False

    def extrapolate_scales(self, current: PriorScales, updated: PriorScales) -> PriorScales:
        """Return the next scales, given `updated`, the plain update of `current`."""
        start = _get_log_scales(current)
        steps = _get_log_scales(updated) - start
        # By the secant rule, the remaining distance is the last move times step / (change in step).
        ratios = np.divide(steps, self._steps, out=np.zeros(4), where=self._steps != 0)
        self._factors = np.maximum(self._factors / (1 - ratios.clip(max=2 / 3)), 1)
        self._factors = np.minimum(
            self._factors, np.maximum(_MAX_LOG_STEP / (abs(steps) + 1e-9), 1)
        )
        log_scales = np.maximum(start + self._factors * steps, _MIN_LOG_SCALE)
        is_slow = (ratios > 2 / 3) & (np.abs(steps) > _TOLERANCE**2) & (log_scales > _MIN_LOG_SCALE)
        is_small = np.abs(log_scales - start) < _TOLERANCE
        self.is_converged = bool(self._steps.any() and (is_small & ~is_slow).all())
        self._steps = steps
        *factor_scales, interaction, position = np.exp(log_scales).tolist()
        factors = updated.factors * (factor_scales / updated.factors.diagonal())
        return PriorScales(factors, interaction, position)


def _get_log_scales(scales: PriorScales) -> Floats:  # [4]
    return np.asarray(np.log([*scales.factors.diagonal(), scales.interaction, scales.position]))
