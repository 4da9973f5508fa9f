"""The prior that an ad gets from the other ads of its group."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.domain.catalog import NO_GROUP, Catalog
from policy_core.model.fit import fit_counts
from tests.policy_core.builders import build_expected_counts

GROUP_CTRS = np.geomspace(0.01, 0.1, 10)
GROUPS = np.arange(10).repeat(5)


def estimate_new_ads(observed_ctrs, new_groups):
    """Return the CTRs and log variances of unserved ads in `new_groups`."""
    groups = np.append(GROUPS, new_groups)
    catalog = replace(Catalog.from_ad_count(len(groups), 1), groups=groups)
    fit = fit_counts(catalog, build_expected_counts(observed_ctrs[:, None], 10**5))
    plan, new_ads = fit.compute_mean_plan(), slice(len(GROUPS), None)
    ctrs = plan.ctrs[0, 0, new_ads] * plan.position_weights[0, 0, 0]
    return ctrs, fit.posterior.ad_terms.variance[0, new_ads]


def test_new_ad_starts_from_the_estimate_of_its_group():
    ctrs, variances = estimate_new_ads(GROUP_CTRS[GROUPS], [0, 9, 10, NO_GROUP])
    overall_ctr = np.sqrt(0.01 * 0.1)
    assert ctrs == pytest.approx([0.01, 0.1, overall_ctr, overall_ctr], rel=0.2)
    assert variances[0] < variances[2] / 3
    assert variances[2] == pytest.approx(variances[3])


def test_uninformative_groups_leave_a_new_ad_at_the_overall_prior():
    shuffled_ctrs = np.random.default_rng(0).permutation(GROUP_CTRS[GROUPS])
    ctrs, variances = estimate_new_ads(shuffled_ctrs, [*range(10), NO_GROUP])
    assert ctrs == pytest.approx(ctrs[-1], rel=0.25)
    assert variances.min() > 0.9 * variances[-1]


def test_own_evidence_overrules_the_group():
    ctrs = GROUP_CTRS[GROUPS]
    ctrs[0] = 0.1
    catalog = replace(Catalog.from_ad_count(len(GROUPS), 1), groups=GROUPS)
    fit = fit_counts(catalog, build_expected_counts(ctrs[:, None], 10**5))
    assert fit.predict_cell_ctrs() == pytest.approx(ctrs, rel=0.02)


def test_catalog_in_which_no_ad_has_a_group_is_fitted_as_without_groups():
    counts, catalog = build_expected_counts([[0.1], [0.2]], 100), Catalog.from_ad_count(2, 1)
    grouped_fit = fit_counts(replace(catalog, groups=np.full(2, NO_GROUP)), counts)
    expected_ctrs = fit_counts(catalog, counts).predict_cell_ctrs()
    assert grouped_fit.predict_cell_ctrs() == pytest.approx(expected_ctrs)
