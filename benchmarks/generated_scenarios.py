"""Random scenarios, more varied than the built-in ones. A seed always gives the same scenario."""

from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.scenario_variants import equalize_audiences
from policy_core.numeric.arrays import Floats
from policy_core.simulation import Scenario


def generate_scenario(
    seed: int,
    ad_count_range: tuple[int, int] = (5, 500),
    size_limit: int = 8,
    top_ctr_range: tuple[float, float] = (0.001, 0.6),
) -> Scenario:
    """Return a scenario with any best size. The ranges are sampled log-uniformly."""
    rng = np.random.default_rng(seed)
    ad_count = round(sample_log_uniform(*ad_count_range, rng))
    max_size = int(rng.integers(2, min(ad_count, size_limit) + 1))
    best_size = int(rng.integers(1, max_size + 1))
    order = str(rng.choice(["kept", "warped", "broken", "badly broken"], p=[0.4, 0.2, 0.25, 0.15]))
    has_position_bias = bool(rng.random() < 0.5)

    ctrs = _sample_ctrs_by_size(_sample_ad_qualities(ad_count, rng), max_size, order, rng)
    weights = _sample_position_weights(max_size, has_position_bias, rng)
    ctrs *= _sample_size_rewards(max_size, best_size, rng) / _compute_best_rewards(ctrs, weights)
    top_ctr = sample_log_uniform(*top_ctr_range, rng)
    ctrs *= top_ctr / (ctrs * [row.max() for row in weights]).max()
    about = f"{ad_count} ads, best size {best_size} of {max_size}, top CTR {top_ctr:.1%}"
    return Scenario(
        name=f"generated-{seed}",
        about=f"{about}, order {order}" + ", position bias" * has_position_bias,
        max_size=max_size,
        ads={f"ad-{index}": row for index, row in enumerate(ctrs.tolist())},
        position_weights=[row.tolist() for row in weights],
    )


def generate_targeted_scenario(seed: int, *, equal_audiences: bool = False) -> Scenario:
    """Return 2 to 5 hidden audiences with ads of their own, and 10% to 50% drop-out.

    With `equal_audiences` the scenario is the same, except that all audiences click alike.
    """
    scenario, rng = (
        generate_scenario(seed, (15, 60), 4, (0.02, 0.1)),
        np.random.default_rng([seed, 1]),
    )
    names, audience_count = np.array(list(scenario.ads)), int(rng.integers(2, 6))
    is_untargeted = rng.permutation(len(names)) < rng.uniform(0.4, 0.8) * len(names)
    home_audiences = rng.integers(1, audience_count, size=len(names))
    shares = np.append(rng.uniform(1, 3), rng.uniform(0.2, 1, audience_count - 1))
    multipliers = np.append(1, 4 ** rng.uniform(-0.8, 1, audience_count - 1))
    kinds = []
    for audience in range(audience_count):  # audience 0 sees only the untargeted ads
        is_shared = (rng.random(len(names)) < 0.15) & (audience > 0)
        candidates = names[is_untargeted | is_shared | (home_audiences == audience)].tolist()
        traffic = {
            "share": float(shares[audience]),
            "click_multiplier": float(multipliers[audience]),
        }
        kinds.append(traffic | {"candidates": candidates})
    dropout = rng.uniform(0.1, 0.5)
    about = f"{scenario.about}, {audience_count} audiences, drop-out {dropout:.0%}"
    scenario = scenario.changed(
        name=f"targeted-{seed}", about=about, requests=kinds, dropout=dropout
    )
    return equalize_audiences(scenario) if equal_audiences else scenario


def generate_context_scenario(seed: int) -> Scenario:
    """Return 1 to 4 features of 2 to 50 values. Some features, and some pairs, reorder the ads."""
    scenario, rng = (
        generate_scenario(seed, (15, 60), 4, (0.02, 0.1)),
        np.random.default_rng([seed, 2]),
    )
    value_counts = [round(sample_log_uniform(2, 50, rng)) for _ in range(rng.integers(1, 5))]
    context = {
        f"feature-{index}": {f"value-{rank}": 1 / rank for rank in range(1, value_count + 1)}
        for index, value_count in enumerate(value_counts)
    }
    pairs = [(a, b) for a, b in combinations(context, 2) if len(context[a]) * len(context[b]) <= 60]
    terms = [*((feature,) for feature in context), *(pair for pair in pairs if rng.random() < 0.3)]
    effects = []
    for term in terms:
        levels = product(*(context[feature] for feature in term))
        conditions = [dict(zip(term, level, strict=True)) for level in levels]
        effects += _sample_effects(scenario, conditions, rng)
    about = (
        f"{scenario.about}, features of {value_counts} values, {len(terms) - len(context)} pairs"
    )
    return scenario.changed(name=f"context-{seed}", about=about, context=context, effects=effects)


def _sample_effects(
    scenario: Scenario, conditions: list[dict[str, str]], rng: Generator
) -> list[dict[str, Any]]:
    """Ad affinities are absent, independent or of low rank. Half the terms have a size slope."""
    shape, rank = (len(conditions), len(scenario.ads)), int(rng.integers(1, 4))
    affinities: Floats = rng.standard_normal(shape)
    if rng.random() < 0.5:
        affinities = rng.normal(0, rank**-0.5, (shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    affinities *= rng.choice([0, 0.1, 0.25, 0.45], p=[0.3, 0.25, 0.25, 0.2])
    slopes = rng.normal(0, rng.choice([0, 0.15]), len(conditions))
    sizes = np.arange(1, scenario.max_size + 1)
    return [
        {
            "when": condition,
            "click_multiplier": rng.lognormal(0, 0.25),
            "size_multipliers": (sizes**slope).tolist(),
            "ad_multipliers": dict(zip(scenario.ads, np.exp(row).tolist(), strict=True)),
        }
        for condition, slope, row in zip(conditions, slopes, affinities, strict=True)
    ]


def sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.random())


def _sample_ad_qualities(ad_count: int, rng: Generator) -> Floats:  # [ads]
    """Mostly log-normal, as the model assumes, but often uniform or heavy-tailed."""
    distribution = rng.choice(["log-normal", "uniform", "pareto"], p=[0.6, 0.25, 0.15])
    if distribution == "uniform":
        return rng.uniform(rng.uniform(0.05, 0.5), 1, ad_count)
    if distribution == "pareto":
        return 1 + rng.pareto(rng.uniform(2, 4), ad_count)
    return rng.lognormal(0, rng.uniform(0.25, 1), ad_count)


def _sample_ctrs_by_size(
    qualities: Floats, max_size: int, order: str, rng: Generator
) -> Floats:  # [ads, sizes]
    exponents = np.linspace(1, rng.uniform(0.6, 2) if order == "warped" else 1, max_size)
    noise_scales = {"broken": rng.uniform(0.1, 0.35), "badly broken": rng.uniform(0.35, 0.8)}
    interactions = rng.lognormal(0, noise_scales.get(order, 0), (len(qualities), max_size))
    return np.asarray(qualities[:, None] ** exponents * interactions)


def _sample_position_weights(max_size: int, has_bias: bool, rng: Generator) -> list[Floats]:
    slope, noise_scale = (rng.uniform(0.2, 1.1), rng.uniform(0, 0.12)) if has_bias else (0, 0)
    rows = [
        np.arange(1.0, size + 1) ** -slope * rng.lognormal(0, noise_scale, size)
        for size in range(1, max_size + 1)
    ]
    return [row / row.mean() for row in rows]


def _sample_size_rewards(max_size: int, best_size: int, rng: Generator) -> Floats:  # [sizes]
    """Each step away from `best_size` loses 2% or more, and most among the small sizes."""
    sizes = np.arange(2, max_size + 1)
    steps = rng.uniform(0.04, 0.18) * rng.uniform(0.5, 1.5, len(sizes))
    increases = np.minimum(steps * best_size / (sizes - 1), 0.9 * np.log(sizes / (sizes - 1)))
    changes = np.where(sizes <= best_size, increases, -steps)
    return np.asarray(np.exp(np.append(0, changes.cumsum())))


def _compute_best_rewards(ctrs: Floats, weights: list[Floats]) -> Floats:  # [sizes]
    sorted_ctrs = np.sort(ctrs, axis=0)
    return np.array([sorted_ctrs[-len(row) :, len(row) - 1] @ np.sort(row) for row in weights])
