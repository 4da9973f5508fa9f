"""Vowpal Wabbit's conditional contextual bandit (CCB) beside our policies.

    make .venv-vowpal-wabbit
    python -m benchmarks.vowpal_wabbit SCENARIO... [--horizon T] [--runs N]

CCB cannot choose how many ads to show, so it is given the best size, in a scenario with context
that of each request's context. It gets the same features, and learns after every round. It is tuned
on the scenario itself: each entry of `CCB_OPTIONS`, and with context then the best one's
interactions and learning rate. The best options run again on new seeds.
"""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import typer

from policy_core.policies import POLICIES
from policy_core.simulation import Conditions, Scenario, World, simulate
from service.scenario_files import load_scenario

CCB_OPTIONS = (
    "--epsilon 0.02",
    "--squarecb",
    "--squarecb --gamma_scale 100",
    "--squarecb --gamma_scale 1000",
    "--squarecb --gamma_scale 10 -l 0.1",
    "--squarecb --gamma_scale 100 -l 0.1",
)
INTERACTIONS = ("-q ca", "", "-q ca --cubic cca -b 22")
"""Context by ad, none, and also pairs of features by ad."""
LEARNING_RATES = (0.02, 0.1, 0.5, 2)
_LEARNER_SCRIPT = Path(__file__).with_name("ccb_learner.py")
_PYTHON = Path(__file__).parents[1] / ".venv-vowpal-wabbit/bin/python"


def measure_ccb_regret(scenario: Scenario, options: str, seed: int) -> float:
    world = World(scenario)
    samples = world.context_effects.sample_contexts(scenario.horizon, np.random.default_rng(seed))
    contexts, context_indices = np.unique(samples, axis=0, return_inverse=True)
    ctrs, features, optimal_rewards = [], [], []
    for context in contexts:
        values = {name: str(value) for name, value in world.context_effects.decode_context(context)}
        size = len(world.best_page(context=values))
        by_ad = [world.click_rates([name] * size, values) for name in world.ad_names]
        ctrs.append(np.transpose(by_ad).tolist())
        pairs = (f" {feature}={value}" for feature, value in enumerate(context.tolist()))
        features.append("context" * bool(values) + "".join(pairs))
        optimal_rewards.append(world.get_optimal_reward(context=values))
    job = {"ctrs": ctrs, "features": features, "context_indices": context_indices.tolist()}
    job_json = json.dumps(job | {"options": options, "seed": seed})
    reward = subprocess.check_output([_PYTHON, "-P", _LEARNER_SCRIPT], input=job_json, text=True)
    return float(np.take(optimal_rewards, context_indices).sum()) - float(reward)


def tune_ccb(scenario: Scenario) -> str:
    """Return the options with the lowest regret on seed 0."""

    @cache
    def measure_options(options: str) -> float:
        regret = measure_ccb_regret(scenario, options, 0)
        print(f"{scenario.name}, tuning {options}: {regret:,.0f}", flush=True)
        return regret

    if not scenario.context:
        return min(CCB_OPTIONS, key=measure_options)
    base = min(CCB_OPTIONS, key=lambda options: measure_options(f"{options} {INTERACTIONS[0]}"))
    best = min((f"{base} {terms}".strip() for terms in INTERACTIONS), key=measure_options)
    current_rate = re.search(r" -l (\S+)", best)
    rates = set(LEARNING_RATES) - {float(current_rate[1]) if current_rate else 0.5}  # the default
    stem = best.replace(current_rate[0], "") if current_rate else best
    return min([best, *(f"{stem} -l {rate}" for rate in sorted(rates))], key=measure_options)


def main(scenarios: list[str], horizon: int = 100_000, runs: int = 3) -> None:
    for name in scenarios:
        scenario = load_scenario(name).changed(horizon=horizon)
        best_options, seeds = tune_ccb(scenario), range(1, runs + 1)
        regrets = [measure_ccb_regret(scenario, best_options, seed) for seed in seeds]
        _print_regrets(f"{name}, ccb {best_options}", regrets)
        conditions_by_policy = {"sortucb-plus": Conditions(holdout="auto")}
        if not scenario.context:
            conditions_by_policy = dict.fromkeys(
                ("sortucb-plus", "thompson", "sortucb"), Conditions()
            )
        for policy_name, conditions in conditions_by_policy.items():
            policy = POLICIES[policy_name]
            regrets = [simulate(scenario, policy, seed, conditions).regret for seed in seeds]
            _print_regrets(f"{name}, {policy_name}, holdout {conditions.holdout}", regrets)


def _print_regrets(label: str, regrets: list[float]) -> None:
    print(f"{label}: {np.mean(regrets):,.0f} ({min(regrets):,.0f}-{max(regrets):,.0f})", flush=True)


if __name__ == "__main__":
    typer.run(main)
