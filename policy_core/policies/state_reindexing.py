"""Converts any policy's saved state to new ad indices, after ads were retired or restored.

Fields are recognised by name. In a struct with `keys`, every other array is a count by cell.
"""

from typing import Any

import msgspec
import numpy as np

from policy_core.domain.ad_numbering import PLACEHOLDER_INDEX, AdIndexMap
from policy_core.numeric.arrays import Floats, Ints


def reindex_state(state: Any, change: AdIndexMap) -> Any:
    """Return `state` with the ad indices that `change` gives."""
    if isinstance(state, list | tuple):
        return type(state)(reindex_state(item, change) for item in state)
    if not isinstance(state, msgspec.Struct):
        return state
    names = state.__struct_fields__
    return type(state)(**{name: _reindex_field(state, name, change) for name in names})


def _reindex_field(struct: Any, name: str, change: AdIndexMap) -> Any:
    value = getattr(struct, name)
    match name:
        case _ if value is None:
            return None
        case "keys":
            return np.unique(change.convert_keys(value))
        case "cell_multipliers":
            return _take_by_cell(struct.period_start.keys, value, change)
        case "min_upper_bounds":
            return _take_by_cell(struct.delay.keys, value, change)
        case "ad_effect_moments":
            return _take_by_ad(value, change)
        case "ad" | "surviving_ads" | "ranked_ads" | "eliminated_ads" | "ads_to_sort":
            indices = change.get_indices(np.atleast_1d(value).astype(np.int64))
            return (
                indices
                if isinstance(value, np.ndarray)
                else indices.reshape(np.shape(value)).tolist()
            )
        case "explored_arms":
            ads = change.get_indices(np.array([ad for _, ad in value], dtype=np.int64)).tolist()
            return [(arm[0], ad) for arm, ad in zip(value, ads, strict=True)]
        case "request_fit":
            return None  # it is only a warm start: the next plan refits it to the observations
        case _ if isinstance(value, np.ndarray) and hasattr(struct, "keys"):
            return change.sum_by_cell(struct.keys, value)[1]
    return reindex_state(value, change)


def _take_by_cell(keys: Ints, values: Floats, change: AdIndexMap) -> Floats:
    """Of the cells that are merged into one, keep the value of the first."""
    return values[np.unique(change.convert_keys(keys), return_index=True)[1]]


def _take_by_ad(values: Floats, change: AdIndexMap) -> Floats:  # [..., ads]
    indices = change.get_indices(np.arange(values.shape[-1]))
    result = np.zeros(
        (*values.shape[:-1], indices.max(initial=PLACEHOLDER_INDEX) + 1), values.dtype
    )
    result[..., indices] = values
    return result
