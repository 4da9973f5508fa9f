"""Newton steps for a sparse Poisson regression with independent Gaussian priors."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.linalg import LinearOperator, cg

from policy_core.numeric.arrays import Floats

_CG_TOLERANCE = 0.01
_MAX_CG_ITERATIONS = 10
_MAX_STEP = 1.5
"""In any row's log CTR. On a log scale, a full Newton step overshoots from below."""
_CONVERGED_STEP = 0.1
"""The root mean square of a step in log CTR, whose remaining error is about its square."""


class NewtonStep(NamedTuple):
    row_precisions: Floats  # [rows]
    precisions: Floats  # [coefficients], the diagonal of the likelihood's Hessian
    is_converged: bool


class PoissonRegression:
    """clicks ~ Poisson(impressions * exp(offsets + design @ coefficients)), in single precision."""

    def __init__(
        self,
        design: sparse.csr_array,  # [rows, coefficients]
        coarse_directions: sparse.csr_array,  # [directions, coefficients], see `nesting`
        offsets: Floats,  # [rows]
        impressions: Floats,  # [rows]
        clicks: Floats,  # [rows]
        coefficients: Floats,  # [coefficients], the starting point
    ) -> None:
        self._design, self._transposed = design, design.T
        self._directions = coarse_directions
        self._impressions, self._clicks = impressions.astype(np.float32), clicks.astype(np.float32)
        self.coefficients = coefficients.astype(np.float32)
        self.log_ctrs: Floats = offsets.astype(np.float32) + design @ self.coefficients

    def take_step(self, prior_precisions: Floats) -> NewtonStep:
        """Update the coefficients by preconditioned conjugate gradients."""
        design, transposed = self._design, self._transposed
        priors = prior_precisions.astype(np.float32)
        expected_clicks = self._impressions * np.exp(self.log_ctrs)
        precisions = self._squared_transposed @ expected_clicks
        gradient = transposed @ (self._clicks - expected_clicks) - priors * self.coefficients
        shape, diagonal = (len(priors), len(priors)), precisions + priors

        def multiply_by_hessian(vector: Floats) -> Floats:
            return np.asarray(transposed @ (expected_clicks * (design @ vector)) + priors * vector)

        directions, transposed_directions = self._directions, self._directions.T
        curvatures = abs(directions) @ priors + (directions @ precisions).clip(min=0)

        def precondition(vector: Floats) -> Floats:
            coarse_step = transposed_directions @ (directions @ vector / curvatures)
            return np.asarray(vector / diagonal + coarse_step)

        step, _ = cg(
            LinearOperator(shape, multiply_by_hessian, dtype=np.float32),
            gradient,
            rtol=_CG_TOLERANCE,
            maxiter=_MAX_CG_ITERATIONS,
            M=LinearOperator(shape, precondition, dtype=np.float32),
        )
        changes = design @ step
        fraction = _MAX_STEP / max(float(np.abs(changes).max()), _MAX_STEP)
        self.coefficients = self.coefficients + fraction * step
        self.log_ctrs = self.log_ctrs + fraction * changes
        is_small = expected_clicks @ changes**2 <= _CONVERGED_STEP**2 * expected_clicks.sum()
        return NewtonStep(expected_clicks, precisions, fraction == 1 and bool(is_small))

    @cached_property
    def _squared_transposed(self) -> sparse.csc_array:
        design = self._design
        return sparse.csr_array((design.data**2, design.indices, design.indptr), design.shape).T
