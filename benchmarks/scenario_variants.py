"""Scenario transformations that model properties of production traffic."""

from collections.abc import Sequence

from policy_core.policies import POLICIES
from policy_core.simulation import Batch, Conditions, Scenario, World, simulate


def add_better_ad(scenario: Scenario) -> Scenario:
    """At half the horizon, add an ad whose CTR is 1.3 times the best ad's."""
    return _set_ctrs_at_midpoint(scenario, "new_ad", 1.3)


def measure_adoption_delay(
    scenario: Scenario, seed: int | Sequence[int], conditions: Conditions
) -> int:
    """Count rounds from `add_better_ad`'s event until the ad is on most pages of every batch."""
    new_ad_index, insertion_round = len(scenario.ads), scenario.horizon // 2
    adoption_round = insertion_round

    def record_batch(batch: Batch) -> None:
        nonlocal adoption_round
        has_new_ad = (batch.pages.ads == new_ad_index).any(axis=1)  # [pages]
        if batch.serve_counts @ has_new_ad <= batch.serve_counts.sum() / 2:
            adoption_round = max(adoption_round, batch.round_range.stop)

    simulate(add_better_ad(scenario), POLICIES["sortucb-plus"], seed, conditions, record_batch)
    return adoption_round - insertion_round


def add_ctr_drop(scenario: Scenario) -> Scenario:
    """At half the horizon, multiply the best ad's CTR by 0.25."""
    return _set_ctrs_at_midpoint(scenario, World(scenario).best_page()[0], 0.25)


def add_ctr_oscillation(scenario: Scenario, period: float) -> Scenario:
    """Vary all CTRs periodically by 30%."""
    return scenario.changed(swing={"amplitude": 0.3, "period": period})


def add_mobile_segment(scenario: Scenario) -> Scenario:
    """Give half of the requests (the second kind) max_size 1 and 1.5 times the CTR."""
    return scenario.changed(requests=[{}, {"max_size": 1, "click_multiplier": 1.5}])


def equalize_audiences(scenario: Scenario) -> Scenario:
    """Give every request kind click_multiplier 1, so that eligibility says nothing about CTRs."""
    kinds = [kind.model_dump() | {"click_multiplier": 1} for kind in scenario.requests]
    return scenario.changed(requests=kinds)


def add_cost_per_ad(scenario: Scenario, cost_ratio: float) -> Scenario:
    """Set the cost to `cost_ratio` times the best single-ad CTR, and allow the empty page."""
    best_ctr = max(ctrs[0] for ctrs in scenario.ads.values() if isinstance(ctrs, list))
    return scenario.changed(min_size=0, cost_per_ad=cost_ratio * best_ctr)


def _set_ctrs_at_midpoint(scenario: Scenario, ad_name: str, ratio_to_best: float) -> Scenario:
    best_ctrs = scenario.ads[World(scenario).best_page()[0]]
    assert isinstance(best_ctrs, list)
    ctrs = [ratio_to_best * ctr for ctr in best_ctrs]
    return scenario.changed(events=[{"round": scenario.horizon // 2, "ads": {ad_name: ctrs}}])
