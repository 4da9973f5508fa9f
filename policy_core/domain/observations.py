"""Impressions and clicks with their request's features: the training data of the request model.

`Counts` cannot hold context, candidate lists or predicted CTRs, whose combinations are unbounded.
Here equal rows are summed, and `observation_sampling` bounds the rest without bias. Impressions
and clicks are separate sums, so a late click is a row with one click and no impression.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy import sparse

from policy_core.domain.cells import AD_INDEX_BITS, Cells
from policy_core.numeric.arrays import Floats, Ints
from policy_core.numeric.hashing import combine_hashes

type AdMatrix = sparse.csr_array
"""An alias is evaluated lazily, so that defining the dataclass does not import scipy."""

UNDECLARED = 0
"""The context entry of a feature that the slot did not declare when the row was served."""
MIN_PREDICTED_CTR = 1e-6
"""Lower predictions, such as 0, are raised to this, since the model takes their logarithm."""
_PREDICTION_STEP = 1 / 32
"""Log predictions are rounded to this step, so that rows with nearly equal ones are summed."""
IMPRESSIONS, CLICKS, TIME_SUM, SAMPLING_VARIANCE = range(4)
"""The indices of the first axis of `Observations.amounts`."""


@dataclass(frozen=True, eq=False)
class Observations:
    time: float
    """The time up to which `amounts` are discounted."""
    row_keys: Ints  # [rows], a hash of all but the amounts
    cell_keys: Ints  # [rows]
    feature_keys: Ints  # [features], ascending
    context: Ints  # [rows, features], the key of each feature's value
    listed_ads: AdMatrix  # [rows, 2^AD_INDEX_BITS], 1 for a candidate, -1 for an exclusion
    log_predictions: Floats  # [rows], NaN without a predicted CTR
    amounts: Floats  # [4, rows]: impressions, clicks, sum of serving times, sampling variance

    def __len__(self) -> int:
        return len(self.row_keys)

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.cell_keys)

    @property
    def impressions(self) -> Floats:  # [rows]
        """Never negative, though a retraction can outlast the sampled row that it cancels."""
        return np.asarray(self.amounts[IMPRESSIONS].clip(min=0))

    @property
    def clicks(self) -> Floats:  # [rows]
        return np.asarray(self.amounts[CLICKS].clip(min=0))

    @property
    def mean_times(self) -> Floats:  # [rows]
        """The mean time at which each row's impressions were served."""
        return np.asarray(self.amounts[TIME_SUM] / np.maximum(self.impressions, 1e-9))

    @property
    def sampling_variances(self) -> Floats:  # [rows]
        """The variance that downsampling has added to each row, in squared clicks."""
        return np.asarray(self.amounts[SAMPLING_VARIANCE])

    @property
    def design_entry_count(self) -> int:
        """About how many entries the request model's design matrix has: the cost of a fit."""
        feature_count = len(self.feature_keys)
        entries_per_row = 4 + 2 * feature_count * (feature_count + 1)
        return int(len(self) * entries_per_row + self.listed_ads.nnz)

    def take_rows(self, indices: Ints) -> Observations:
        return replace(
            self,
            row_keys=self.row_keys[indices],
            cell_keys=self.cell_keys[indices],
            context=self.context[indices],
            listed_ads=self.listed_ads[indices],
            log_predictions=self.log_predictions[indices],
            amounts=self.amounts[:, indices],
        )


def build_observations(
    cell_keys: Ints,  # [rows]
    impressions: Floats | Ints,  # [rows], negative for a retraction
    clicks: Floats | Ints,  # [rows]
    served_at: Floats | float,  # [rows]
    *,
    feature_keys: Ints,
    context: Ints,
    listed_ads: sparse.csr_array | None = None,
    predicted_ctrs: Floats | None = None,
) -> Observations:
    """Return one row for each argument row. `merge_observations` sums the equal ones."""
    row_count = len(cell_keys)
    if listed_ads is None:
        listed_ads = sparse.csr_array((row_count, 1 << AD_INDEX_BITS), dtype=np.int8)
    log_predictions = np.full(row_count, np.nan)
    if predicted_ctrs is not None:
        log_predictions = np.log(np.maximum(predicted_ctrs, MIN_PREDICTED_CTR))
        log_predictions = np.round(log_predictions / _PREDICTION_STEP) * _PREDICTION_STEP
    list_sums = np.append(0, combine_hashes(listed_ads.indices, listed_ads.data).cumsum())
    request_keys = np.diff(list_sums[listed_ads.indptr]) + context.sum(axis=1)
    prediction_keys = np.nan_to_num(log_predictions / _PREDICTION_STEP, nan=1).astype(np.int64)
    row_keys = combine_hashes(combine_hashes(cell_keys, request_keys), prediction_keys)
    amounts = np.stack([impressions, clicks, impressions * served_at, np.zeros(row_count)])
    return Observations(
        float(np.max(served_at, initial=0)),
        row_keys,
        cell_keys,
        feature_keys,
        context,
        listed_ads,
        log_predictions.astype(np.float32),
        amounts,
    )


def merge_observations(parts: Sequence[Observations], half_life: float | None) -> Observations:
    """Discount `parts` to the time of the latest, and sum their equal rows."""
    time = max(part.time for part in parts)
    feature_keys = np.unique(np.concatenate([part.feature_keys for part in parts]))
    stacked = Observations(
        time,
        np.concatenate([part.row_keys for part in parts]),
        np.concatenate([part.cell_keys for part in parts]),
        feature_keys,
        np.concatenate([_align_context(part, feature_keys) for part in parts]),
        sparse.vstack([part.listed_ads for part in parts], format="csr"),
        np.concatenate([part.log_predictions for part in parts]),
        np.hstack([_discount_amounts(part, time, half_life) for part in parts]),
    )
    _, first_rows, merged_rows = np.unique(stacked.row_keys, return_index=True, return_inverse=True)
    amounts = np.array([np.bincount(merged_rows, column) for column in stacked.amounts])
    return replace(stacked.take_rows(first_rows), amounts=amounts)


def _align_context(part: Observations, feature_keys: Ints) -> Ints:  # [rows, features]
    context = np.full((len(part), len(feature_keys)), UNDECLARED, dtype=np.int64)
    context[:, feature_keys.searchsorted(part.feature_keys)] = part.context
    return context


def _discount_amounts(part: Observations, time: float, half_life: float | None) -> Floats:
    factor = 0.5 ** ((time - part.time) / half_life) if half_life else 1.0
    return np.asarray(part.amounts * np.array([factor, factor, factor, factor**2])[:, None])
