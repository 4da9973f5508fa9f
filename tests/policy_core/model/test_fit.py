"""Parameter recovery from counts with known CTRs."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import Segment, Stratum
from policy_core.domain.counts import Counts
from policy_core.evidence.weighting import Evidence
from policy_core.model.fit import fit_counts, fit_model
from tests.policy_core.builders import build_counts, build_expected_counts


@pytest.mark.parametrize(("ad_scale", "interaction_scale"), [(0.25, 0.05), (1.0, 0.05), (0.5, 0.5)])
def test_prior_scales_are_recovered(ad_scale, interaction_scale):
    rng = np.random.default_rng(0)
    ad_ctrs = 0.004 * rng.lognormal(0, ad_scale, (200, 1))
    ctrs = ad_ctrs * rng.lognormal(0, interaction_scale, (200, 4))
    counts = build_counts(np.full(ctrs.shape, 50_000), rng.binomial(50_000, ctrs))
    scales = fit_counts(Catalog.from_ad_count(200, 4), counts).posterior.prior_scales
    assert scales.factors[0, 0] == pytest.approx(ad_scale, rel=0.2)
    assert scales.interaction == pytest.approx(interaction_scale, rel=0.3)


def test_position_and_segment_effects_are_recovered():
    catalog, mobile = Catalog.from_ad_count(3, 2), Stratum.from_segment(Segment(max_size=1))
    cells = get_action_space(catalog).enumerate_cells({Stratum(), mobile})
    is_mobile = cells.stratum_key == mobile.key
    ctrs = np.array([0.3, 0.2, 0.1])[cells.ad] * 0.5**cells.position * np.where(is_mobile, 1.5, 1)
    impressions = np.where(is_mobile & (cells.size > 1), 0, 10**6)
    fit = fit_counts(catalog, Counts(cells, impressions, (impressions * ctrs).astype(int)))
    is_served = impressions > 0
    assert fit.predict_cell_ctrs()[is_served] == pytest.approx(ctrs[is_served], rel=0.01)
    assert fit.segment_multipliers == pytest.approx(
        {(0, 12, False): 1, (0, 1, False): 1.5}, rel=0.01
    )


def test_fit_converges_from_stale_warm_start():
    catalog = Catalog.from_ad_count(3, 2)
    ctrs = np.array([[0.5, 0.4], [0.05, 0.04], [0.005, 0.004]])
    reversed_evidence = Evidence.from_counts(build_expected_counts(ctrs[::-1], 10**5))
    _, stale_state = fit_model(reversed_evidence, catalog, None)
    evidence = Evidence.from_counts(build_expected_counts(ctrs, 10**5))
    fit, _ = fit_model(evidence, catalog, stale_state)
    assert fit.predict_cell_ctrs() == pytest.approx(ctrs.ravel(), rel=0.05)


def sample_uniform_counts(catalog, ad_ctrs, mean_impressions, rng):
    cells = get_action_space(catalog).enumerate_cells({Stratum()})
    impressions = rng.poisson(mean_impressions, len(cells))
    return Counts(cells, impressions, rng.binomial(impressions, ad_ctrs[cells.ad]))


@pytest.mark.parametrize(("mean_impressions", "max_scale"), [(1, 0.2), (100, 0.04)])
def test_prior_scales_of_equal_ads_converge_toward_zero(mean_impressions, max_scale):
    catalog, rng = Catalog.from_ad_count(2000, 3), np.random.default_rng(0)
    counts = sample_uniform_counts(catalog, np.full(2000, 0.1), mean_impressions, rng)
    fit = fit_counts(catalog, counts)
    assert fit.posterior.prior_scales.factors[0, 0] < max_scale
    assert fit.posterior.prior_scales.interaction < max_scale
    assert fit.predict_cell_ctrs().max() < 0.1 * (1 + 2 * max_scale)


def test_prior_scale_of_thinly_observed_unequal_ads_does_not_collapse():
    catalog, rng = Catalog.from_ad_count(2000, 3), np.random.default_rng(0)
    counts = sample_uniform_counts(catalog, 0.1 * rng.lognormal(0, 0.5, 2000), 1, rng)
    scales = fit_counts(catalog, counts).posterior.prior_scales
    assert scales.factors[0, 0] == pytest.approx(0.5, rel=0.3)


def test_three_clicks_in_three_impressions_do_not_promise_a_ctr_near_one():
    """A logit-normal model of these ads gives the last one a CTR of about 0.4."""
    ctrs = 1 / (1 + 9 * np.random.default_rng(0).lognormal(0, 1, (200, 1)))
    impressions, clicks = np.full((200, 1), 1000), np.round(1000 * ctrs).astype(int)
    impressions[-1] = clicks[-1] = 3
    fit = fit_counts(Catalog.from_ad_count(200, 1), build_counts(impressions, clicks))
    assert 0.3 < fit.predict_cell_ctrs()[-1] < 0.6


def build_layout_catalog(class_count, rng):
    layouts = tuple(
        Page(tuple(rng.choice(50, 12, replace=False).tolist()), 1 + index % class_count)
        for index in range(400)
    )
    return replace(Catalog.from_ad_count(50, 12), layouts=layouts)


def test_many_layout_classes_add_one_coefficient_each_and_are_recovered():
    rng = np.random.default_rng(0)
    catalog = build_layout_catalog(100, rng)
    cells = get_action_space(catalog).enumerate_cells({Stratum()})
    ad_ctrs, class_multipliers = 0.02 * rng.lognormal(0, 0.5, 50), rng.lognormal(0, 0.3, 101)
    ctrs = ad_ctrs[cells.ad] * class_multipliers[cells.page_class] * 0.9**cells.position
    counts = Counts(cells, np.full(len(cells), 10**5), rng.binomial(10**5, ctrs))
    fit = fit_counts(catalog, counts)
    assert len(fit.posterior.coefficients) < 120
    assert fit.predict_cell_ctrs() == pytest.approx(ctrs, rel=0.05)
