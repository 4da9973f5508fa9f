"""A fitted request model. It is saved with the policy's state, and warm-starts the next fit."""

from typing import Literal

import numpy as np

from policy_core.domain.cells import Cells, encode_cell_key
from policy_core.numeric.arrays import Floats, Ints, look_up_by_key
from policy_core.planning.state import StateStruct

type BlockKind = Literal[
    "overall",
    "position",
    "stratum",
    "cell_ad",
    "cell_ad_class",
    "cell_class",
    "cell_size_slope",
    "observational_ad",
    "request_type",
    "prediction",
    "intercept",
    "size_slope",
    "page_class",
    "ad",
]
type Term = tuple[int, ...]
"""The keys of one feature, or of a pair. Empty for a block that involves no feature."""


class BlockFit(StateStruct, frozen=True):
    """A table of coefficients that share one prior scale."""

    kind: BlockKind
    term: Term
    level_keys: Ints  # [levels], ascending
    column_keys: Ints  # [columns], ascending: ads, class indices, or one 0
    means: Floats  # [levels, columns]
    variances: Floats  # [levels, columns], beyond that of the column's main effect
    level_shares: Floats  # [levels], of the expected clicks
    covariate_means: Floats  # [levels], of a size slope: its variance is 0 at this size
    scale: float
    log_bayes_factor: float
    """The approximate evidence for `scale` against a scale of 0."""


class EligibilityFit(StateStruct, frozen=True):
    """How much more the requests click on which an ad is eligible, in log CTR."""

    ads: Ints  # [listed ads], ascending
    weights: Floats  # [listed ads]
    prior_variances: Floats  # [listed ads]
    eligibility_rates: Floats  # [listed ads]
    scale: float


class RequestFit(StateStruct, frozen=True):
    fingerprint: int
    """Identifies the observations and the catalog that were fitted."""
    blocks: list[BlockFit]
    eligibility: EligibilityFit
    log_normalizer: float
    """Subtracted from the context effects, so that the mean multiplier is 1."""
    mean_log_prediction: float | None
    """None until a prediction has been observed."""
    prediction_share: float
    """The share of the impressions that had a prediction."""
    cell_keys: Ints  # [cells], ascending
    cell_multipliers: Floats  # [cells]
    ads: Ints  # [ads], ascending
    ad_multipliers: Floats  # [ads]

    @property
    def prediction_exponent(self) -> float:
        deviations = (block.means[0, 0] for block in self.blocks if block.kind == "prediction")
        return 1 + float(sum(deviations))

    def get_exposure_multipliers(self, cells: Cells) -> Floats:  # [cells]
        """Return the mean CTR multiplier of the requests that each cell served."""
        keys = encode_cell_key(
            cells.ad, cells.page_class, cells.size, cells.position, cells.stratum_key
        )
        by_cell = look_up_by_key(keys, self.cell_keys, self.cell_multipliers, np.nan)
        by_ad = look_up_by_key(cells.ad, self.ads, self.ad_multipliers, 1.0)
        return np.where(cells.restricted, np.where(np.isnan(by_cell), by_ad, by_cell), 1.0)
