"""Logs with a known ground truth: a policy serves a scenario, and every impression is recorded."""

from random import Random
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.actions import get_action_space, get_feasible_actions
from policy_core.domain.catalog import NO_AD, NO_LAYOUT_CLASS, Page
from policy_core.domain.cells import Stratum, encode_cell_key
from policy_core.domain.counts import CountAccumulator
from policy_core.domain.request import DEFAULT_REQUEST
from policy_core.evaluation.dataset import AggregatedLog, Granularity
from policy_core.evaluation.limits import BUCKET_COUNT
from policy_core.evaluation.rows import AggregatedRows, hash_pages
from policy_core.numeric.arrays import Bools, Floats, Ints
from policy_core.planning.plan import UniformPlan
from policy_core.planning.policy import PolicyInput
from policy_core.planning.sampling import PageDistribution
from policy_core.policies import POLICIES
from policy_core.simulation import World

REPLAN_GROWTH, MIN_BATCH_SIZE = 0.05, 32
"""Batches are larger than the simulator's, so that hundreds of logs take one or two minutes."""


class SimulatedDecisions(NamedTuple):
    ads: Ints  # [decisions, max_size]
    marginals: Floats  # [decisions, max_size]
    propensity: Floats  # [decisions]
    holdout: Bools  # [decisions]
    clicks: Bools  # [decisions, max_size]


def simulate_decisions(
    world: World, policy_name: str, decision_count: int, seed: int, holdout: float = 0.01
) -> SimulatedDecisions:
    """Run a policy on a scenario that has no layouts and one request kind."""
    rng, catalog, stratum = np.random.default_rng(seed), world.catalog, Stratum()
    if policy_name == "uniform":
        return _sample_uniform_decisions(world, decision_count, rng)
    accumulator = CountAccumulator(get_action_space(catalog).enumerate_cells({stratum}))
    state, round_index, batches = None, 0, []
    while round_index < decision_count:
        batch_size = max(int(REPLAN_GROWTH * round_index), MIN_BATCH_SIZE)
        batch_size = min(batch_size, decision_count - round_index)
        counts = accumulator.get_counts()
        policy_input = PolicyInput(catalog, counts, round_index, batch_size=batch_size)
        plan, state = POLICIES[policy_name].plan(policy_input, state, rng)
        batch = _sample_decisions(
            world, PageDistribution(plan, holdout_share=holdout), batch_size, rng
        )
        batches.append(batch)
        ad, size, position = _flatten_pages(batch.ads)
        keys = encode_cell_key(ad, NO_LAYOUT_CLASS, size, position, stratum.key)
        cell_indices = accumulator.find_cell_indices(keys)
        clicks = batch.clicks[batch.ads != NO_AD].astype(np.int64)
        accumulator.add_impressions(cell_indices, np.ones_like(clicks))
        accumulator.add_clicks(cell_indices, clicks)
        accumulator.add_decisions(stratum, batch_size)
        round_index += batch_size
    return SimulatedDecisions(*map(np.concatenate, zip(*batches, strict=True)))


def build_log(
    world: World, decisions: SimulatedDecisions, by: Granularity = "cell"
) -> AggregatedLog:
    """Aggregate `decisions` in memory, as the loader would aggregate their file."""
    has_ad = decisions.ads != NO_AD
    if by == "cell":
        decision_index, flat_position = has_ad.nonzero()
        ad, click = decisions.ads[has_ad][:, None], decisions.clicks[has_ad][:, None]
        position, inverse_propensity = flat_position[:, None], 1 / decisions.marginals[has_ad]
    else:
        decision_index, ad, click = np.arange(len(has_ad)), decisions.ads, decisions.clicks
        position, inverse_propensity = np.indices(ad.shape)[1, ...], 1 / decisions.propensity
    size, holdout = has_ad.sum(axis=1)[decision_index], decisions.holdout[decision_index]
    bucket = decision_index % BUCKET_COUNT
    keys = hash_pages(np.column_stack([ad, click, position, size, holdout, bucket]))
    order = keys.argsort()
    group_starts = np.flatnonzero(np.append(True, keys[order][1:] != keys[order][:-1]))
    first_indices, inverse_propensity = order[group_starts], inverse_propensity[order]
    rows = AggregatedRows(
        request_index=np.zeros_like(group_starts),
        bucket=bucket[first_indices],
        is_uniform=holdout[first_indices],
        page_class=np.full_like(group_starts, NO_LAYOUT_CLASS),
        size=size[first_indices],
        ad=ad[first_indices],
        position=position[first_indices],
        click=click[first_indices],
        row_count=np.diff(group_starts, append=len(order)),
        inverse_propensity_sum=np.add.reduceat(inverse_propensity, group_starts),
        inverse_propensity_square_sum=np.add.reduceat(inverse_propensity**2, group_starts),
        min_inverse_propensity=np.minimum.reduceat(inverse_propensity, group_starts),
        max_inverse_propensity=np.maximum.reduceat(inverse_propensity, group_starts),
    )
    return AggregatedLog(rows, world.catalog, [DEFAULT_REQUEST], world.ad_names, granularity=by)


def build_columns(decisions: SimulatedDecisions) -> dict[str, Ints | Floats | Bools]:
    """Return the columns of a log with one impression per row. Ad ids are ad indices."""
    has_ad = decisions.ads != NO_AD
    ad, size, position = _flatten_pages(decisions.ads)
    decision_index = has_ad.nonzero()[0]
    return {
        "decision_id": decision_index,
        "ad": ad,
        "size": size,
        "position": position + 1,
        "click": decisions.clicks[has_ad].astype(np.int64),
        "propensity": decisions.marginals[has_ad],
        "page_propensity": decisions.propensity[decision_index],
        "holdout": decisions.holdout[decision_index],
    }


def compute_uniform_value(world: World) -> float:
    """Return the uniform policy's expected clicks per decision."""
    value_by_size = world.ctrs_by_size.mean(axis=0) * world.position_weights.sum(axis=1)
    return float(value_by_size[world.catalog.min_size - 1 :].mean())


def _sample_uniform_decisions(
    world: World, decision_count: int, rng: Generator
) -> SimulatedDecisions:
    distribution = PageDistribution(UniformPlan(world.catalog))
    ads = get_feasible_actions(world.catalog).sample_uniform_pages(decision_count, rng).ads
    pages_by_size = [
        distribution.attach_propensities(Page(tuple(range(size))))
        for size in range(1, ads.shape[1] + 1)
    ]
    propensity_by_size = np.array([page.propensity for page in pages_by_size])
    return SimulatedDecisions(
        ads,
        marginals=np.full(ads.shape, pages_by_size[0].marginals[0]),
        propensity=propensity_by_size[(ads != NO_AD).sum(axis=1) - 1],
        holdout=np.zeros(decision_count, dtype=bool),
        clicks=_sample_clicks(world, ads, rng),
    )


def _sample_decisions(
    world: World, distribution: PageDistribution, decision_count: int, rng: Generator
) -> SimulatedDecisions:
    scalar_rng = Random(int(rng.integers(2**63)))
    samples = [distribution.sample_page(scalar_rng) for _ in range(decision_count)]
    # The distribution returns the same object for the same planned page, so deduplicate by id().
    _, first_indices, unique_indices = np.unique(
        list(map(id, samples)), return_index=True, return_inverse=True
    )
    unique_samples = [samples[index] for index in first_indices]
    shape = len(unique_samples), world.catalog.max_size
    unique_ads, unique_marginals = np.full(shape, NO_AD), np.ones(shape)
    for index, sample in enumerate(unique_samples):
        size = len(sample.page.ads)
        unique_ads[index, :size], unique_marginals[index, :size] = sample.page.ads, sample.marginals
    ads = unique_ads[unique_indices]
    return SimulatedDecisions(
        ads,
        marginals=unique_marginals[unique_indices],
        propensity=np.array([sample.propensity for sample in unique_samples])[unique_indices],
        holdout=np.array([sample.holdout for sample in unique_samples])[unique_indices],
        clicks=_sample_clicks(world, ads, rng),
    )


def _flatten_pages(ads: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the ad, the page size and the position of each impression."""
    has_ad = ads != NO_AD
    decision_index, position = has_ad.nonzero()
    return ads[has_ad], has_ad.sum(axis=1)[decision_index], position


def _sample_clicks(world: World, ads: Ints, rng: Generator) -> Bools:
    ad, size, position = _flatten_pages(ads)
    ctrs = world.compute_cell_ctrs(ad, NO_LAYOUT_CLASS, size, position)
    clicks = np.zeros(ads.shape, dtype=bool)
    clicks[ads != NO_AD] = rng.random(len(ad)) < ctrs
    return clicks
