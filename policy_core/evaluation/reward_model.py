"""The doubly robust estimator's reward model: ad effect times placement CTR, cross-fitted.

The importance weights correct its bias, so it only needs low variance and a low fitting cost.
"""

from typing import NamedTuple

import numpy as np

from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.rows import AggregatedRows
from policy_core.numeric.arrays import Floats, Ints, look_up_by_key

FOLD_COUNT = 4
_CLICK_PSEUDO_COUNT = 3.0
_ITERATION_COUNT = 3


class RewardModel(NamedTuple):
    """Each fold's parameters are fitted to the rows of the other folds."""

    ad_multipliers: Floats  # [folds, ads + 1], ad effect times value; last: an ad not in the log
    placement_keys: Ints  # [placements], sorted
    placement_ctrs: Floats  # [folds, placements]

    def get_placement_ctrs(self, placement_keys: Ints) -> Floats:  # [folds, *placement_keys]
        return look_up_by_key(placement_keys, self.placement_keys, self.placement_ctrs)

    def predict_rewards(self, rows: AggregatedRows) -> Floats:  # [groups]
        fold = compute_fold_indices(rows)[:, None]
        placement = self.placement_keys.searchsorted(rows.placement_key)
        cell_rewards = self.ad_multipliers[fold, rows.ad] * self.placement_ctrs[fold, placement]
        return np.asarray((cell_rewards * rows.has_ad).sum(axis=1))


def compute_fold_indices(rows: AggregatedRows) -> Ints:  # [groups]
    return rows.bucket % FOLD_COUNT


def fit_reward_model(log: AggregatedLog) -> RewardModel:
    rows = log.rows
    placement_keys = np.unique(rows.placement_key)
    group, _ = ad_entries = rows.has_ad.nonzero()
    ad, fold = rows.ad[ad_entries], compute_fold_indices(rows)[group]
    placement = placement_keys.searchsorted(rows.placement_key[ad_entries])
    shape = log.catalog.ad_count + 1, len(placement_keys)
    fits = []
    for held_out_fold in range(FOLD_COUNT):
        impressions = rows.row_count[group] * (fold != held_out_fold)
        clicks = impressions * rows.click[ad_entries]
        fits.append(_fit_factors(ad, placement, impressions, clicks, shape))
    ad_effects, placement_ctrs = map(np.array, zip(*fits, strict=True))
    ad_multipliers = ad_effects * np.append(log.catalog.values, 1.0)
    return RewardModel(ad_multipliers, placement_keys, placement_ctrs)


def _fit_factors(
    ad: Ints, placement: Ints, impressions: Ints, clicks: Ints, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Alternately fit ad effects and placement CTRs, whose lengths are `shape`."""

    def compute_click_ratios(index: Ints, expected_clicks: Floats, length: int) -> Floats:
        """Return observed over expected clicks for each `index`, shrunk toward 1."""
        observed = np.bincount(index, clicks, length)
        expected = np.bincount(index, expected_clicks, length)
        return np.asarray((observed + _CLICK_PSEUDO_COUNT) / (expected + _CLICK_PSEUDO_COUNT))

    ad_count, placement_count = shape
    overall_ctr = clicks.sum() / max(int(impressions.sum()), 1)
    ad_effects: Floats = np.ones(ad_count)
    for _ in range(_ITERATION_COUNT):
        expected_clicks = impressions * overall_ctr * ad_effects[ad]
        ctrs = overall_ctr * compute_click_ratios(placement, expected_clicks, placement_count)
        ad_effects = compute_click_ratios(ad, impressions * ctrs[placement], ad_count)
    return ad_effects, ctrs
