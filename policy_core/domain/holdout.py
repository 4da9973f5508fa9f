"""The share of requests that get a uniformly random page."""

from typing import Literal

from policy_core.domain.counts import Counts

type HoldoutSetting = float | Literal["auto"]

INITIAL_AUTO_SHARE = 0.01
CLICKS_PER_HALVING = 4
"""The holdout gains about so many clicks whenever the slot's decisions double."""
MAX_HALVINGS = 13
"""A floor of about one request in a million, also after a burst of late clicks or a fixed share."""


def compute_holdout_share(setting: HoldoutSetting, counts: Counts) -> float:
    """Return a number as it is. The "auto" share halves as the holdout gathers clicks."""
    if setting != "auto":
        return setting
    click_count = max(int(counts.clicks[counts.cells.holdout].sum()), 0)
    halving_count = min(click_count // CLICKS_PER_HALVING, MAX_HALVINGS)
    return float(INITIAL_AUTO_SHARE * 0.5**halving_count)
