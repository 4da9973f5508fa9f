"""The click model of a slot, fitted to its raw counts: no delay correction and no discounting."""

from dataclasses import dataclass
from functools import cached_property

from policy_core.domain.catalog import Catalog
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations
from policy_core.evidence.weighting import Evidence
from policy_core.model.joint_fit import fit_counts_with_observations
from policy_core.model.prediction import ModelFit
from policy_core.model.request.effects import FittedRequestEffects, build_request_effects
from policy_core.model.request.state import RequestFit
from policy_core.numeric.arrays import Floats
from policy_core.planning.ctr_plan import CtrPlan


@dataclass(frozen=True, eq=False)
class SlotModel:
    counts: Counts
    observations: Observations | None
    cell_fit: ModelFit
    request_fit: RequestFit | None
    exposure_multipliers: Floats  # [cells]
    """The mean CTR multiplier of the requests that each cell served, which corrects targeting."""

    @property
    def catalog(self) -> Catalog:
        return self.cell_fit.catalog

    @cached_property
    def mean_plan(self) -> CtrPlan:
        """The greedy plan of the cell model, without request effects."""
        return self.cell_fit.compute_mean_plan()

    @cached_property
    def request_effects(self) -> FittedRequestEffects:
        overall_ctr = Evidence.from_counts(self.counts).overall_ctr
        return build_request_effects(self.request_fit, self.catalog, overall_ctr)


def fit_slot_model(
    catalog: Catalog, counts: Counts, observations: Observations | None = None
) -> SlotModel:
    """Fit from a cold start, so that the result depends only on the arguments."""
    fit = fit_counts_with_observations(catalog, counts, observations)
    return SlotModel(counts, observations, fit.cell_fit, fit.request_fit, fit.exposure_multipliers)
