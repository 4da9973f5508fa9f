from dataclasses import replace

import numpy as np

from benchmarks.calibration_logs import Audience, sample_log
from policy_core.analysis.context_summary import detect_effects
from policy_core.analysis.slot_model import fit_slot_model
from policy_core.analysis.summary import summarize_model
from policy_core.domain.request import Request

CTRS = np.linspace(0.02, 0.08, 6)


def fit_context_log(seed, page_count, mobile_multiplier):
    """`browser` has no effect. `device` multiplies every CTR."""
    audiences = [
        Audience(
            Request(context=(("device", device), ("browser", browser))), page_count, factor, CTRS**0
        )
        for device, factor in [("desktop", 1), ("mobile", mobile_multiplier)]
        for browser in "abcd"
    ]
    log = sample_log(CTRS, audiences, np.random.default_rng(seed))
    catalog = replace(log.catalog, context_features=("device", "browser"))
    return log, fit_slot_model(catalog, log.counts, log.observations)


def test_only_the_real_effect_is_detected_and_intervals_by_value_cover_the_truth():
    effects, is_covered = [], []
    for seed in range(12):
        log, model = fit_context_log(seed, 1000, 3)
        effects.append((detect_effects(model, "device"), detect_effects(model, "browser")))
        for context, factor in [
            ((), 1),
            ((("device", "mobile"),), 1.5),
            ((("device", "desktop"),), 0.5),
        ]:
            summary = summarize_model(model, context)
            _, low, high = summary.best_net_reward
            is_covered.append(low < factor * log.compute_reward(summary.best_page) < high < 2 * low)
    assert effects.count((["ctr"], [])) >= 11
    assert np.mean(is_covered) >= 0.9


def test_a_few_dozen_clicks_support_no_effect():
    models = [fit_context_log(seed, 80, 1)[1] for seed in range(12)]
    assert not any(
        detect_effects(model, name) for model in models for name in ("device", "browser")
    )
