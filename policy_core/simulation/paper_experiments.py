"""Instances for the paper's four experiments. It publishes no CTRs, so they are defined here."""

from typing import NamedTuple

import numpy as np

from policy_core.simulation.scenario import Scenario

PAPER_POLICY_NAMES = ("sortucb", "sortucb-s", "combucb1", "mpmab-s")

CROWDING_REGIMES = {"mild crowding": 1, "strong crowding": 4}
"""Multipliers of gamma. With the paper's values a full page is optimal, or nearly optimal."""

_GAMMAS = (0.025, 0.05, 0.1, 0.15)
_DEFAULT_GAMMA = 0.1


class Experiment(NamedTuple):
    title: str
    parameter_name: str | None
    """The varied parameter, or None for the experiment that plots one instance over time."""
    instances: dict[float, Scenario]
    """By parameter value."""


def build_experiments(regime: str, horizon: int) -> list[Experiment]:
    gammas = [round(CROWDING_REGIMES[regime] * gamma, 3) for gamma in _GAMMAS]
    default_gamma = CROWDING_REGIMES[regime] * _DEFAULT_GAMMA
    by_gamma = {gamma: _build_instance(6, 4, gamma, gammas[-1], horizon) for gamma in gammas}
    by_ad_count = {
        float(ad_count): _build_instance(ad_count, 4, default_gamma, default_gamma, horizon)
        for ad_count in (4, 6, 8, 10)
    }
    by_max_size = {
        float(max_size): _build_instance(8, max_size, default_gamma, default_gamma, horizon)
        for max_size in (3, 4, 6, 8)
    }
    return [
        Experiment("1. M = L = 8", None, {8: by_max_size[8]}),
        Experiment("2. M = 6, L = 4", "gamma", by_gamma),
        Experiment("3. L = 4", "ads, M", by_ad_count),
        Experiment("4. M = 8", "largest size, L", by_max_size),
    ]


def _build_instance(
    ad_count: int, max_size: int, gamma: float, max_gamma: float, horizon: int
) -> Scenario:
    """Build an instance whose CTRs at size l are the full page's times 1 + gamma (L - l).

    The full page's CTRs are such that, at `max_gamma`, those at size 1 range from 0.9 to 0.15.
    """
    full_page_ctrs = np.linspace(0.9, 0.15, ad_count) / (1 + max_gamma * (max_size - 1))
    ctrs = np.outer(full_page_ctrs, 1 + gamma * np.arange(max_size)[::-1])
    return Scenario(
        name=f"M={ad_count} L={max_size} gamma={gamma:g} of {max_gamma:g}",
        horizon=horizon,
        max_size=max_size,
        ads={f"ad{number}": row for number, row in enumerate(ctrs.tolist(), start=1)},
    )
