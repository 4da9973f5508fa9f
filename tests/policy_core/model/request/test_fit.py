"""The request model recovers known effects from synthetic observations."""

from dataclasses import replace

import numpy as np
import pytest

from policy_core.domain.catalog import NO_AD, Catalog
from policy_core.domain.cells import CONTROL_GROUP, Stratum, encode_cell_key
from policy_core.domain.observation_sampling import downsample_observations
from policy_core.domain.observations import merge_observations
from policy_core.domain.request import Request
from policy_core.domain.request_features import (
    build_request_observations,
    encode_contexts,
    hash_value,
)
from policy_core.model.request.config import RequestModelConfig
from policy_core.model.request.effects import build_request_effects
from policy_core.model.request.fit import fit_request_model
from policy_core.numeric.hashing import hash_text
from policy_core.planning.state import decode_state, encode_state

AD_COUNT = 6
BASE_CTRS = np.linspace(0.03, 0.06, AD_COUNT)
CATALOG = replace(Catalog.from_ad_count(AD_COUNT, 2), context_features=("device", "os"))
CONTEXTS = [(("device", device), ("os", os)) for device in "ab" for os in "xyz"]


def observe(requests, compute_multiplier, impressions=20_000, group_index=0, seed=0):
    """Show each eligible ad at both sizes. `compute_multiplier` takes (request, ad, size)."""
    rows = [
        (index, ad, size, BASE_CTRS[ad] * compute_multiplier(request, ad, size))
        for index, request in enumerate(requests)
        for ad in request.candidates or sorted(set(range(AD_COUNT)) - set(request.exclude))
        for size in (1, 2)
    ]
    indices, ads, sizes, ctrs = map(np.array, zip(*rows, strict=True))
    stratum = Stratum.from_request(Request(exclude=(0,)), group_index)
    cell_keys, clicks = encode_cell_key(ads, 0, sizes, 0, stratum.key), ctrs.clip(max=1)
    clicks = np.random.default_rng(seed).binomial(impressions, clicks)
    impression_counts = np.full(len(ads), impressions)
    rows = build_request_observations(requests, indices, cell_keys, impression_counts, clicks, 0.0)
    return merge_observations([rows], None)


def observe_contexts(compute_multiplier, contexts=CONTEXTS, **options):
    requests = [Request(context=context) for context in contexts]
    return observe(
        requests, lambda request, *cell: compute_multiplier(dict(request.context), *cell), **options
    )


def predict(fit, contexts, predicted_ctrs=None, catalog=CATALOG):
    """Return the mean multipliers, as [contexts, sizes, ads]."""
    adjustments = build_request_effects(fit, catalog, 0.05).compute_adjustments(
        encode_contexts(contexts), np.arange(AD_COUNT)[None], predicted_ctrs, np.zeros((1, 1), int)
    )
    return adjustments.class_multipliers[:, 0, :, None] * adjustments.ad_multipliers


def get_block(fit, kind, *features):
    term = tuple(sorted(map(hash_text, features)))
    return next(block for block in fit.blocks if (block.kind, block.term) == (kind, term))


@pytest.mark.parametrize(
    "compute_multiplier",
    [
        lambda context, ad, size: 2 if context["device"] == "a" else 1,
        lambda context, ad, size: 0.6 if (context["device"], size) == ("a", 2) else 1,
        lambda context, ad, size: 1.8 if (context["os"], ad) == ("x", 1) else 1,
        lambda context, ad, size: 1.8 if (*context.values(), ad % 2) == ("a", "x", 1) else 1,
    ],
    ids=["overall", "size", "ad", "pair"],
)
def test_context_effects_are_recovered(compute_multiplier):
    fit = fit_request_model(observe_contexts(compute_multiplier), CATALOG)
    expected = np.array(
        [
            [
                [compute_multiplier(dict(context), ad, size) for ad in range(AD_COUNT)]
                for size in (1, 2)
            ]
            for context in CONTEXTS
        ]
    )
    predicted = predict(fit, CONTEXTS)
    assert predicted / predicted[-1] == pytest.approx(expected / expected[-1], rel=0.12)
    assert predicted.mean() == pytest.approx(1, rel=0.01)


def test_irrelevant_feature_gets_a_small_scale_and_no_evidence():
    rng = np.random.default_rng(1)
    multipliers = {os: rng.lognormal(0, 0.4, AD_COUNT) for os in "xyz"}
    fit = fit_request_model(observe_contexts(lambda c, ad, _: multipliers[c["os"]][ad]), CATALOG)
    relevant, irrelevant = get_block(fit, "ad", "os"), get_block(fit, "ad", "device")
    assert irrelevant.scale < 0.08 < 0.2 < relevant.scale
    assert irrelevant.log_bayes_factor < 0 < 20 < relevant.log_bayes_factor


def test_new_value_gets_the_average_and_a_removed_feature_has_no_effect():
    observations = observe_contexts(lambda context, *_: 3 if context["device"] == "a" else 1)
    fit = fit_request_model(observations, CATALOG)
    high, low, new = predict(fit, [(("device", value), ("os", "x")) for value in "abc"])[:, 0, 0]
    assert new == pytest.approx(np.sqrt(high * low), rel=0.05)
    catalog = replace(CATALOG, context_features=("os",))
    refit = fit_request_model(observations, catalog, fit)
    assert predict(refit, CONTEXTS, catalog=catalog) == pytest.approx(1, rel=0.05)


def test_added_feature_keeps_what_was_learned_about_the_others():
    def compute_multiplier(context, ad, size):
        return 2 if (context["device"], ad) == ("a", 0) else 1

    earlier = observe_contexts(compute_multiplier, [(("device", value),) for value in "ab"])
    later = observe_contexts(compute_multiplier, impressions=1)
    predicted = predict(
        fit_request_model(merge_observations([earlier, later], None), CATALOG), CONTEXTS
    )
    assert predicted[0, 0, 0] / predicted[3, 0, 0] == pytest.approx(2, rel=0.1)


def test_unique_values_are_pooled_and_sampling_does_not_invent_effects():
    contexts = [(("device", f"user-{index}"), ("os", "xyz"[index % 3])) for index in range(1_500)]
    observations = observe_contexts(lambda *_: 1, contexts, impressions=10)
    sample = downsample_observations(observations, np.random.default_rng(0), max_row_count=1_500)
    fit = fit_request_model(sample, CATALOG, config=RequestModelConfig(max_levels=50))
    assert max(len(block.level_keys) for block in fit.blocks) == 50
    assert np.log(predict(fit, contexts[:200])).std() < 0.12


@pytest.mark.parametrize("field", ["candidates", "exclude"])
def test_exposure_multipliers_remove_the_bias_of_a_targeted_ad(field):
    """Ad 0 is eligible only for an audience that clicks three times as often."""
    rng, requests = np.random.default_rng(2), []
    for index in range(200):
        ads = {ad for ad in range(1, AD_COUNT) if rng.random() < 0.7} | {1}
        ads |= {0} if index % 5 == 0 else set()
        listed_ads = ads if field == "candidates" else set(range(AD_COUNT)) - ads
        requests.append(Request(**{field: tuple(sorted(listed_ads))}))

    def compute_multiplier(request, *_):
        return 3 if 0 in (request.candidates or {0} - set(request.exclude)) else 1

    observations = observe(requests, compute_multiplier, impressions=300)
    cells = observations.cells
    multipliers = fit_request_model(observations, CATALOG).get_exposure_multipliers(cells)
    ctrs = np.bincount(cells.ad, observations.clicks)
    ctrs /= np.bincount(cells.ad, observations.impressions * multipliers)
    assert ctrs / ctrs[-1] == pytest.approx(BASE_CTRS / BASE_CTRS[-1], rel=0.08)


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_prediction_exponent_is_recovered_despite_a_bias_per_ad(exponent):
    rng = np.random.default_rng(3)
    typical = 0.2 * rng.lognormal(0, 0.3, AD_COUNT)
    requests = [
        Request(
            candidates=tuple(range(AD_COUNT)),
            predicted_ctrs=tuple(typical * rng.lognormal(0, 0.4, AD_COUNT)),
        )
        for _ in range(200)
    ]
    observations = observe(
        requests, lambda r, ad, _: (r.predicted_ctrs[ad] / typical[ad]) ** exponent, impressions=100
    )
    fit = fit_request_model(observations, CATALOG)
    assert fit.prediction_exponent == pytest.approx(exponent, abs=0.07)


def test_predictions_are_followed_without_data_and_extreme_ones_stay_finite():
    predictions = np.array([[0.01, 0.05, 0.1, np.nan, 0.0, 1.0]])
    assert predict(None, [()], predictions)[0, 0] == pytest.approx([0.2, 1, 2, 1, 2e-5, 20], 1e-4)


def test_randomised_rows_overrule_any_amount_of_observational_rows():
    biased = observe_contexts(
        lambda context, ad, _: 3 if (context["os"], ad) == ("x", 0) else 1,
        impressions=10**7,
        group_index=CONTROL_GROUP,
    )
    randomised = observe_contexts(lambda *_: 1)
    predicted = predict(
        fit_request_model(merge_observations([biased, randomised], None), CATALOG), CONTEXTS
    )
    assert predicted[0, 0, 0] / predicted[1, 0, 0] < 1.15


def test_fit_is_cached_encodable_and_gives_padding_a_finite_multiplier():
    observations = observe_contexts(lambda *_: 1, impressions=5)
    fit = fit_request_model(observations, CATALOG)
    assert fit_request_model(observations, CATALOG, fit) is fit
    assert decode_state(encode_state(fit))["fingerprint"] == fit.fingerprint
    adjustments = build_request_effects(fit, CATALOG, 0.05).compute_adjustments(
        encode_contexts(CONTEXTS[:2]), np.array([[0, NO_AD], [1, 2]]), None, np.zeros((1, 1), int)
    )
    assert np.isfinite(adjustments.ad_multipliers).all()


def test_value_that_was_served_one_size_stays_uncertain_about_the_other():
    observations = observe_contexts(lambda *_: 1)
    has_device_a = (observations.context == hash_value("device", "a")).any(axis=1)
    kept_rows = np.flatnonzero(~has_device_a | (observations.cells.size == 2))
    fit = fit_request_model(observations.take_rows(kept_rows), CATALOG)
    block = get_block(fit, "size_slope", "device")
    variances = dict(zip(block.level_keys.tolist(), block.variances[:, 0], strict=True))
    assert variances[hash_value("device", "a")] > 0.5 * block.scale**2
