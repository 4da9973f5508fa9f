"""Build one plan: weight the counts, fit the model, sample from it, and update the phase."""

from dataclasses import replace
from functools import partial

from numpy.random import Generator

from policy_core.domain.cells import CONTROL_GROUP
from policy_core.domain.counts import Counts
from policy_core.evidence.weighting import WeightingResult, compute_evidence, is_external
from policy_core.model import time_effects
from policy_core.model.config import TimeEffectConfig
from policy_core.model.joint_fit import JointFit, fit_given_requests
from policy_core.model.request.fit import fit_request_model
from policy_core.model.state import TimeEffectState
from policy_core.planning.plan import Plan, UniformPlan
from policy_core.planning.policy import ALL_FEATURES, Policy, PolicyInput
from policy_core.policies.sortucb_plus.config import SortUcbPlusConfig
from policy_core.policies.sortucb_plus.exploration import (
    ExplorationInput,
    compute_exploration_input,
    sample_plan,
)
from policy_core.policies.sortucb_plus.phases import update_phase
from policy_core.policies.sortucb_plus.state import STATE_SCHEMA, SortUcbPlusState


def build_policy(config: SortUcbPlusConfig) -> Policy[SortUcbPlusState]:
    """Return `sortucb-plus` with the parameters in `config`."""
    return Policy("sortucb-plus", partial(build_plan, config=config), ALL_FEATURES, STATE_SCHEMA)


def build_plan(
    policy_input: PolicyInput,
    state: SortUcbPlusState | None,
    rng: Generator,
    config: SortUcbPlusConfig,
) -> tuple[Plan, SortUcbPlusState | None]:
    catalog, counts = policy_input.catalog, policy_input.counts
    if not len(catalog.active_ads):
        return UniformPlan(catalog, phase="elimination"), state
    delay_state, discount_state, time_state, fit_state, phase_state = (
        (state.delay, state.discount, state.time_effects, state.fit, state.phase)
        if state
        else (None, None, None, None, None)
    )

    weighting = compute_evidence(policy_input, delay_state, discount_state, config.evidence)
    evidence = time_effects.correct_for_time_effects(weighting, time_state, config.time_effects)
    request_fit = fit_request_model(
        policy_input.observations,
        catalog,
        state.request_fit if state else None,
        config.request_model,
        counts.delays,
    )
    joint_fit, fit_state = fit_given_requests(
        evidence, catalog, request_fit, fit_state, config.model
    )
    fit, counts = joint_fit.cell_fit, _drop_control_pages(counts)
    exploration = compute_exploration_input(weighting, counts.round_count, fit, config.exploration)
    time_state = _update_time_effects(
        time_state, weighting, counts, joint_fit, exploration, config.time_effects
    )

    if catalog.cost_per_ad and not catalog.min_size:
        multiplier = time_effects.compute_optimistic_multiplier(
            time_state, counts, config.time_effects
        )
    else:
        multiplier = time_effects.compute_time_multiplier(time_state, config.time_effects)
    mean_plan = fit.compute_mean_plan(multiplier)
    plan = sample_plan(
        fit, mean_plan, exploration, policy_input.sample_count, rng, config, request_fit
    )
    phase_state = update_phase(phase_state, plan, mean_plan, counts.round_count, config.phases)

    return replace(plan, phase=phase_state.name), SortUcbPlusState(
        weighting.delay_state,
        weighting.discount_state,
        time_state,
        fit_state,
        phase_state,
        request_fit,
    )


def _drop_control_pages(counts: Counts) -> Counts:
    """The horizon, the phase and the periods advance only with the pages that the slot chose."""
    decisions = {
        stratum: count
        for stratum, count in counts.decisions.items()
        if stratum.group_index != CONTROL_GROUP
    }
    is_own = ~is_external(counts.cells)
    return Counts(counts.cells, counts.impressions * is_own, counts.clicks * is_own, decisions)


def _update_time_effects(
    state: TimeEffectState | None,
    weighting: WeightingResult,
    counts: Counts,
    fit: JointFit,
    exploration: ExplorationInput,
    config: TimeEffectConfig,
) -> TimeEffectState:
    if state is None:
        return time_effects.create_time_effect_state(weighting.undiscounted, counts)
    if not time_effects.is_period_complete(state, weighting.undiscounted, config):
        return state
    pending_clicks = float(exploration.pending_clicks.sum())
    cell_ctrs = fit.cell_fit.predict_cell_ctrs() * fit.exposure_multipliers
    return time_effects.close_period(state, weighting, counts, cell_ctrs, pending_clicks, config)
