"""IPS, SNIPS and doubly robust estimators, computed from mergeable sums."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from policy_core.evaluation.limits import BUCKET_COUNT
from policy_core.evaluation.rows import AggregatedRows
from policy_core.numeric.arrays import Floats
from policy_core.numeric.count_intervals import compute_cluster_variance, compute_gamma_interval
from policy_core.numeric.intervals import Z_95, Interval


class EstimatorTerms(NamedTuple):
    """Values for one row of each group. Its importance weight is `probability` / propensity."""

    probability: Floats  # [groups], under the target
    reward: Floats  # [groups]
    predicted_reward: Floats  # [groups], the reward model's prediction for the logged row
    direct_reward: Floats  # [groups], its prediction for the target on the row's request
    nonempty_probability: Floats  # [groups], that the target shows an ad on the row's request


# Coefficient vectors that select one of the three importance-weighted variables.
_REWARD, _DECISION_FRACTION, _PREDICTED_REWARD = np.eye(3)


@dataclass(frozen=True, eq=False)
class EstimatorSums:
    """The sums of two disjoint parts of a log add up to the sums of their union."""

    row_count: int
    decision_counts: Floats  # [buckets]
    nonempty_decision_counts: Floats  # [buckets], expected under the target
    direct_rewards: Floats  # [buckets]
    weighted_sums: Floats  # [buckets, 3]
    weighted_products: Floats  # [3, 3], of the weighted variables, summed over rows
    squared_weight_sum: float
    max_importance_weight: float

    @classmethod
    def from_rows(cls, rows: AggregatedRows, terms: EstimatorTerms) -> Self:
        def sum_by_bucket(values: Floats) -> Floats:
            return np.asarray(np.bincount(rows.bucket, values, BUCKET_COUNT), dtype=float)

        # [3, groups]
        variables = np.stack([terms.reward, rows.decision_fraction, terms.predicted_reward])
        weights = terms.probability * rows.inverse_propensity_sum
        squared_weights = terms.probability**2 * rows.inverse_propensity_square_sum
        max_weights = terms.probability * rows.max_inverse_propensity
        return cls(
            row_count=int(rows.row_count.sum()),
            decision_counts=sum_by_bucket(rows.decision_count),
            nonempty_decision_counts=sum_by_bucket(
                rows.decision_count * terms.nonempty_probability
            ),
            direct_rewards=sum_by_bucket(rows.decision_count * terms.direct_reward),
            weighted_sums=np.column_stack(
                [sum_by_bucket(weights * variable) for variable in variables]
            ),
            weighted_products=(variables * squared_weights) @ variables.T,
            squared_weight_sum=float(squared_weights @ rows.decision_fraction),
            max_importance_weight=float(max_weights.max(initial=0)),
        )

    def __add__(self, other: EstimatorSums) -> EstimatorSums:
        totals = {
            field.name: getattr(self, field.name) + getattr(other, field.name)
            for field in fields(self)
        }
        totals["max_importance_weight"] = max(
            self.max_importance_weight, other.max_importance_weight
        )
        return EstimatorSums(**totals)


@dataclass(frozen=True)
class Estimators:
    """Estimates of the gross reward per decision."""

    sums: EstimatorSums
    is_clustered: bool
    """The rows of a decision share a bucket, so the bucket variance includes their covariance."""
    max_click_value: float = 1.0

    def estimate_ips(self) -> Interval:
        total = self._compute_reward_interval(self._compute_variance(_REWARD))
        return self._scale_per_decision(total)

    def estimate_snips(self) -> Interval:
        """Estimate with a variance floor of two unclicked rows at the maximum weight.

        Without the floor, a few rows that were all clicked would have zero sample variance.
        """
        sums = self.sums
        mean = self._compute_total(_REWARD) / self._compute_total(_DECISION_FRACTION)
        fraction_products = float(_DECISION_FRACTION @ sums.weighted_products @ _DECISION_FRACTION)
        mean_decision_fraction = fraction_products / sums.squared_weight_sum
        unclicked_residual = mean * mean_decision_fraction * sums.max_importance_weight
        variance = self._compute_variance(_REWARD - mean * _DECISION_FRACTION)
        total = self._compute_reward_interval(max(variance, 2 * unclicked_residual**2))
        return self._scale_per_decision(total.scale(1 / self.estimate_coverage().value))

    def estimate_doubly_robust(self) -> Interval:
        """Shift a gamma interval by the model's correction: rare clicks still skew the error."""
        variance = self._compute_variance(_REWARD - _PREDICTED_REWARD, self.sums.direct_rewards)
        total = self._compute_reward_interval(variance)
        correction = float(self.sums.direct_rewards.sum()) - self._compute_total(_PREDICTED_REWARD)
        corrected_total = Interval(*(max(bound + correction, 0.0) for bound in total))
        return self._scale_per_decision(corrected_total)

    def estimate_coverage(self, z: float = Z_95) -> Interval:
        """Estimate the mean weight: in expectation, the target's share that has logging support."""
        total_weight = compute_gamma_interval(
            self._compute_total(_DECISION_FRACTION),
            self._compute_variance(_DECISION_FRACTION),
            self.sums.max_importance_weight,
            z,
        )
        return total_weight.scale(1 / float(self.sums.nonempty_decision_counts.sum()))

    def compute_effective_sample_size(self) -> float:
        return self._compute_total(_DECISION_FRACTION) ** 2 / self.sums.squared_weight_sum

    def _compute_total(self, coefficients: Floats) -> float:
        return float(self.sums.weighted_sums.sum(axis=0) @ coefficients)

    def _compute_variance(
        self, coefficients: Floats, bucket_offsets: Floats | float = 0.0
    ) -> float:
        """Return the larger of two estimates of the variance of a weighted total.

        The per-row estimate is precise but assumes independent rows. The between-bucket estimate
        is noisy but includes within-decision correlation.
        """
        sums = self.sums
        square_sum = float(coefficients @ sums.weighted_products @ coefficients)
        row_variance = square_sum - self._compute_total(coefficients) ** 2 / sums.row_count
        if not self.is_clustered:
            return row_variance
        bucket_totals = sums.weighted_sums @ coefficients + bucket_offsets
        return max(row_variance, compute_cluster_variance(bucket_totals, sums.decision_counts))

    def _compute_reward_interval(self, variance: float) -> Interval:
        max_increment = self.sums.max_importance_weight * self.max_click_value
        return compute_gamma_interval(self._compute_total(_REWARD), variance, max_increment)

    def _scale_per_decision(self, total: Interval) -> Interval:
        return total.scale(1 / float(self.sums.decision_counts.sum()))
