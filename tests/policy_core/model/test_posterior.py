"""The block-eliminated posterior, compared with a dense reference solution of the same model."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.actions import get_action_space
from policy_core.domain.catalog import Catalog, Page
from policy_core.domain.cells import HOLDOUT_GROUP, Segment, Stratum
from policy_core.evidence.weighting import Evidence
from policy_core.model.config import DesignConfig
from policy_core.model.design_index import build_design_index
from policy_core.model.posterior import Posterior
from policy_core.model.state import PriorScales

SCALES = PriorScales(np.array([[0.7, 0.0], [0.2, 0.3]]), interaction=0.25, position=0.15)
LAYOUTS = (Page((0, 1), 1), Page((2,), 1), Page((3, 0, 2), 2), Page((1, 3), 2))
STRATA = {Stratum(), Stratum.from_segment(Segment(max_size=2)), Stratum(group_index=HOLDOUT_GROUP)}


@pytest.fixture(params=[None, LAYOUTS], ids=["sizes", "layouts"])
def posterior_with_reference(request):
    """The posterior, and the reference mean and covariance of (ad effects, shared effects)."""
    catalog = replace(Catalog.from_ad_count(4, 3), layouts=request.param)
    rng = np.random.default_rng(0)
    cells = get_action_space(catalog).enumerate_cells(STRATA)
    precision = rng.exponential(10, len(cells)) * (rng.random(len(cells)) < 0.6)
    information = precision * rng.normal(size=len(cells))
    index = build_design_index(Evidence(cells, precision, precision), catalog, DesignConfig())
    posterior = Posterior(index, SCALES, precision, information)

    arm_count = posterior.arm_precision.size
    identity = np.eye(arm_count + len(posterior.matrix))
    factor_covariance = np.kron(posterior.loadings @ posterior.loadings.T, np.eye(4))
    prior = np.zeros_like(identity)
    prior[:arm_count, :arm_count] = factor_covariance + SCALES.interaction**2 * np.eye(arm_count)
    prior[arm_count:, arm_count:] = posterior.matrix @ posterior.matrix.T
    shared_rows = sum(identity[arm_count + indices] for indices in index.effect_indices)
    design = identity[index.arm_indices] + shared_rows
    covariance = np.linalg.solve(identity + prior @ (design.T * precision) @ design, prior)
    return posterior, covariance @ design.T @ information, covariance


def test_mean_matches_reference(posterior_with_reference):
    posterior, expected_mean, _ = posterior_with_reference
    assert np.append(*posterior.mean) == pytest.approx(expected_mean, abs=1e-9)


def test_ad_effect_variance_matches_reference(posterior_with_reference):
    posterior, _, covariance = posterior_with_reference
    variances = posterior.compute_arm_variance(1, np.arange(4), np.zeros(len(posterior.matrix)))
    assert variances == pytest.approx(covariance.diagonal()[4:8])


def test_sample_covariance_matches_reference(posterior_with_reference):
    posterior, _, covariance = posterior_with_reference
    rng, sample_count = np.random.default_rng(1), 40_000
    ad_effects, shared_effects = posterior.sample_shared_deviations(sample_count, rng)
    ad_effects += posterior.sample_ad_deviations(sample_count, rng)
    sample_covariance = np.cov(np.c_[ad_effects.reshape(sample_count, -1), shared_effects].T)
    scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    assert sample_covariance / scale == pytest.approx(covariance / scale, abs=0.03)
