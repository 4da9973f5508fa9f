"""Whether a context feature matters, and the best page for each of its values."""

from collections.abc import Iterable
from math import log
from typing import Literal, NamedTuple

from policy_core.analysis.calibration import compute_arm_evidence
from policy_core.analysis.estimates import PageEstimate, PopulationEstimates
from policy_core.analysis.population import compute_population_effects
from policy_core.analysis.slot_model import SlotModel
from policy_core.model.request.state import BlockKind
from policy_core.numeric.hashing import hash_text

type FeatureEffect = Literal["ctr", "size", "ads"]
"""What a feature moves: the overall CTR, the CTR by size or layout class, or single ads' CTRs."""

_EFFECT_BY_KIND: dict[BlockKind, FeatureEffect] = {
    "intercept": "ctr",
    "size_slope": "size",
    "page_class": "size",
    "ad": "ads",
}
_ERROR_RATE = 0.05
_CONTEXT_SAMPLE_SIZE = 32


class FeatureSummary(NamedTuple):
    effects: list[FeatureEffect]
    """Those that the clicks support, alone or in a pair. Empty: no effect has been detected."""
    best_pages: list[PageEstimate | None]
    """For each value; None if the evidence is too little."""


def summarize_feature(
    model: SlotModel, feature: str, values: Iterable[str | None]
) -> FeatureSummary:
    evidence = compute_arm_evidence(model)
    populations = (
        compute_population_effects(model, ((feature, value),), _CONTEXT_SAMPLE_SIZE)
        for value in values
    )
    return FeatureSummary(
        detect_effects(model, feature),
        [
            PopulationEstimates(model, evidence, effects).select_best_page()
            for effects in populations
        ],
    )


def detect_effects(model: SlotModel, feature: str) -> list[FeatureEffect]:
    """Return the effects with a Bayes factor over 20 times the number of blocks tested."""
    all_blocks = model.request_fit.blocks if model.request_fit else []
    blocks = [block for block in all_blocks if block.term]
    detected = {
        _EFFECT_BY_KIND[block.kind]
        for block in blocks
        if hash_text(feature) in block.term
        and block.log_bayes_factor > log(len(blocks) / _ERROR_RATE)
    }
    return [effect for effect in dict.fromkeys(_EFFECT_BY_KIND.values()) if effect in detected]
