"""The regret of decisions without features, from their exact counts."""

from collections import Counter
from copy import replace

import numpy as np

from policy_core.analysis.slot_model import SlotModel
from policy_core.analysis.state import CountsBaseline
from policy_core.domain.cells import HOLDOUT_GROUP, Stratum, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.domain.request import Request
from policy_core.model.posterior import Effects
from policy_core.numeric.arrays import Bools, Floats
from policy_core.planning.ctr_plan import CtrPlan
from policy_core.planning.request_rewards import compute_request_rewards, find_best_request_pages

_POSTERIOR_SAMPLE_COUNT = 9
_MAX_UNCERTAIN_AD_CLICKS = 20
_MIN_HETEROGENEITY_Z_SCORE = 2.5


def build_baseline(counts: Counts) -> CountsBaseline:
    rows = np.flatnonzero(_select_cells(counts))
    columns = np.stack([counts.impressions[rows], counts.clicks[rows]])
    return CountsBaseline(counts.cells.keys[rows], columns, list(_count_decisions(counts).items()))


def estimate_counted_regret(model: SlotModel, baseline: CountsBaseline | None) -> float:
    """Return the regret of the policy's and the holdout's decisions since `baseline`."""
    decision_counts = _count_decisions(model.counts)
    if baseline:
        decision_counts.subtract(dict(baseline.decisions))
    if not any(decision_counts.values()):
        return 0.0
    requests = list(map(_build_request, decision_counts))
    plan, has_unequal_ads = _build_expected_plan(model), _detect_unequal_ads(model)
    if not has_unequal_ads:
        plan = _pool_ads(plan, model.counts)
    optimal_rewards = find_best_request_pages(plan, requests)[1]
    if has_unequal_ads:
        optimal_rewards += _estimate_selection_gaps(model, plan, requests)
    optimal_reward = float(optimal_rewards @ list(decision_counts.values()))
    return max(optimal_reward - _estimate_served_reward(plan, model.counts, baseline), 0.0)


def _build_expected_plan(model: SlotModel) -> CtrPlan:
    """Return the plan of posterior mean CTRs, which exceed the medians of rarely shown ads."""
    plan = model.mean_plan
    variances = model.cell_fit.posterior.ad_terms.variance[
        : plan.ctrs.shape[1], : plan.ctrs.shape[2]
    ]
    return replace(plan, ctrs=plan.ctrs * np.exp(variances / 2, dtype=np.float32))


def _detect_unequal_ads(model: SlotModel) -> bool:
    """A score test for differences between ads, or between ads within a class.

    With few clicks per ad the fitted prior scale is positive by chance, and the best of thousands
    of equal ads would then seem far better than the rest.
    """
    counts, action_space = model.counts, model.mean_plan.action_space
    exposures = counts.impressions.clip(min=0) * model.exposure_multipliers
    cells = counts.cells
    placement_keys = encode_cell_key(
        0 * cells.ad, cells.page_class, cells.size, cells.position, cells.size_range_key
    )
    _, placements = np.unique(2 * placement_keys + cells.observational, return_inverse=True)
    rates = np.bincount(placements, counts.clicks) / np.bincount(placements, exposures + 1e-12)
    expected = exposures * rates[placements]
    columns = counts.clicks - expected, expected * (1 - rates[placements]).clip(min=0)
    by_arm = np.array([action_space.sum_by_ad_and_class(cells, column) for column in columns])
    return any(
        (residuals**2 - variances).sum()
        > _MIN_HETEROGENEITY_Z_SCORE * np.sqrt((2 * variances**2 + variances).sum())
        for residuals, variances in (by_arm, by_arm.sum(axis=2))
    )


def _pool_ads(plan: CtrPlan, counts: Counts) -> CtrPlan:
    """Give every ad its class's mean CTR."""
    weights = plan.action_space.sum_by_ad_and_class(counts.cells, counts.impressions).T + 1e-9
    means = (plan.ctrs * weights).sum(axis=2, keepdims=True) / (weights.sum(1)[:, None] + 1e-12)
    return replace(plan, ctrs=(means + 0 * plan.ctrs).astype(np.float32))


def _estimate_selection_gaps(model: SlotModel, plan: CtrPlan, requests: list[Request]) -> Floats:
    """Return the posterior median of the gain that rarely clicked ads hide from `plan`."""
    fit, pages, gaps = model.cell_fit, find_best_request_pages(plan, requests)[0], []
    max_ctrs = np.maximum(1 / plan.position_weights.max(axis=2, keepdims=True), plan.ctrs)
    rng, counts = np.random.default_rng(0), model.counts
    ad_clicks = np.bincount(counts.cells.ad, counts.clicks, fit.mean.ad_effects.shape[1])
    is_uncertain = ad_clicks[: plan.catalog.ad_count] < _MAX_UNCERTAIN_AD_CLICKS
    if not is_uncertain.any():
        return np.zeros(len(requests))
    for _ in range(_POSTERIOR_SAMPLE_COUNT):
        ad_effects = fit.mean.ad_effects + fit.posterior.sample_ad_deviations(1, rng)
        ctrs, _ = fit.exponentiate_effects(Effects(ad_effects, fit.mean.shared_effects[None]))
        ctrs = np.where(is_uncertain, np.minimum(ctrs, max_ctrs, dtype=np.float32), plan.ctrs)
        sample = replace(plan, ctrs=ctrs)
        optimal_rewards = find_best_request_pages(sample, requests)[1]
        gaps.append(optimal_rewards - compute_request_rewards(sample, requests, pages))
    return np.asarray(np.median(gaps, axis=0))


def _estimate_served_reward(
    plan: CtrPlan, counts: Counts, baseline: CountsBaseline | None
) -> float:
    catalog, cells = plan.catalog, counts.cells
    increments = np.stack([counts.impressions, counts.clicks]) * _select_cells(counts)
    if baseline:
        increments = increments - baseline.reindex_counts(cells.keys)
    impressions, clicks = increments
    class_indices = plan.action_space.get_class_indices(cells)
    rows = np.flatnonzero((class_indices >= 0) & (impressions != 0))
    range_keys, range_indices = np.unique(cells.size_range_key[rows], return_inverse=True)
    multipliers = np.array(
        [plan.get_segment_multiplier(_build_request(key)) for key in range_keys.tolist()]
    )
    cell_rewards = plan.compute_cell_rewards(
        class_indices[rows], cells.ad[rows], cells.position[rows]
    )
    gross_reward = impressions[rows] * multipliers[range_indices] @ cell_rewards
    # The model does not cover pages outside this catalog, so their observed clicks are used.
    unmodeled_rows = np.flatnonzero(class_indices < 0)
    click_values = np.append(catalog.values, 0).take(cells.ad[unmodeled_rows], mode="clip")
    gross_reward += clicks[unmodeled_rows] @ click_values
    return float(gross_reward - catalog.cost_per_ad * impressions.sum())


def _select_cells(counts: Counts) -> Bools:  # [cells]
    return ~counts.cells.restricted & (counts.cells.group_index <= HOLDOUT_GROUP)


def _count_decisions(counts: Counts) -> Counter[int]:
    """Return the number of decisions of `_select_cells` for each size range key."""
    decision_counts: Counter[int] = Counter()
    for stratum, count in counts.decisions.items():
        if not stratum.segment.restricted and stratum.group_index <= HOLDOUT_GROUP:
            decision_counts[stratum.size_range_key] += count
    return decision_counts


def _build_request(size_range_key: int) -> Request:
    segment = Stratum.from_key(size_range_key).segment
    return Request(segment.min_size, segment.max_size)
