"""Statistics over several runs of one policy on one scenario."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from policy_core.numeric.arrays import Floats
from policy_core.planning.plan import Phase
from policy_core.simulation.run import Run


class MeanInterval(NamedTuple):
    """A mean with its 95% Student's t interval. The limits are None for a single run."""

    mean: float
    low: float | None
    high: float | None


class PhaseEntry(NamedTuple):
    phase: Phase
    round: int
    """The median round of first entry, among the runs that entered the phase."""
    runs: int
    """The number of those runs."""


def compute_margin(samples: Floats) -> Floats:
    """Return the half-width of the 95% interval for the mean along axis 0, or 0 for one sample."""
    sample_count = len(samples)
    if sample_count == 1:
        return np.zeros(samples.shape[1:])
    quantile = stdtrit(sample_count - 1, 0.975)
    return np.asarray(quantile * samples.std(axis=0, ddof=1) / sample_count**0.5)


def compute_regret_interval(runs: Sequence[Run]) -> MeanInterval:
    regrets = np.array([run.regret for run in runs])
    mean, margin = float(regrets.mean()), float(compute_margin(regrets))
    if len(runs) == 1:
        return MeanInterval(mean, None, None)
    return MeanInterval(mean, max(mean - margin, 0), mean + margin)


def compute_regret_curves(runs: Sequence[Run], point_count: int = 400) -> tuple[Floats, Floats]:
    """Return evenly spaced rounds [points], and the cumulative regret at each [runs, points]."""
    rounds = np.linspace(0, runs[0].rounds[-1], point_count)
    return rounds, np.array([np.interp(rounds, run.rounds, run.regrets) for run in runs])


def compute_phase_entries(runs: Sequence[Run]) -> list[PhaseEntry]:
    """Return an entry for each phase that a run entered, by ascending round."""
    entry_rounds: defaultdict[Phase, list[int]] = defaultdict(list)
    for run in runs:
        first_entries = {phase: round_count for round_count, phase in reversed(run.phases)}
        for phase, round_count in first_entries.items():
            entry_rounds[phase].append(round_count)
    entries = [
        PhaseEntry(phase, median_low(rounds), len(rounds)) for phase, rounds in entry_rounds.items()
    ]
    return sorted(entries, key=lambda entry: (entry.round, entry.phase))


def find_modal_page(runs: Sequence[Run], kind_index: int) -> tuple[list[str], int] | None:
    """Return a final page with the most frequent set of ads, and the number of runs with it."""
    pages = [page for run in runs if (page := run.final_pages[kind_index]) is not None]
    if not pages:
        return None
    ads, run_count = Counter(map(frozenset, pages)).most_common(1)[0]
    return next(page for page in pages if set(page) == ads), run_count
