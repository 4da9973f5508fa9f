"""Random requests: their kind, context, candidates, bids and predicted CTRs."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
lazy from scipy import sparse

from policy_core.actions.request_batch import RequestBatch, encode_requests
from policy_core.domain.catalog import NO_AD
from policy_core.domain.cells import AD_INDEX_BITS
from policy_core.domain.request import Request
from policy_core.domain.request_features import MAX_LISTED_ADS, encode_listed_ads
from policy_core.numeric.arrays import Floats, Ints
from policy_core.simulation.context_effects import CtrMultipliers
from policy_core.simulation.environment import World


class GeneratedRequests(NamedTuple):
    """Requests, with equal ones merged into one row."""

    batch: RequestBatch
    counts: Ints  # [rows]
    kind_indices: Ints  # [rows], into the scenario's `requests`
    contexts: Ints  # [rows, features], as value indices, whether or not they are sent
    multipliers: CtrMultipliers


class RequestGenerator:
    """Generates the kinds `kind_indices`, which must agree in `Request.has_features`."""

    def __init__(self, world: World, kind_indices: Ints, log_biases: Floats) -> None:
        self.kind_indices = kind_indices
        self._world, self._scenario, self._log_biases = world, world.scenario, log_biases
        feasible_sets = [world.feasible_sets[index] for index in kind_indices]
        self._requests = [feasible.request for feasible in feasible_sets]
        self._template = encode_requests(self._requests, [f.ads.tolist() for f in feasible_sets])
        kinds = [self._scenario.requests[index] for index in kind_indices]
        self._click_multipliers = np.array([kind.click_multiplier for kind in kinds])
        self._bids = world.catalog.values * [  # [kinds, ads]
            [kind.bid_multipliers.get(name, 1.0) for name in world.ad_names] for kind in kinds
        ]

    def generate_requests(
        self, kind_counts: Ints, rng: Generator, prediction_rng: Generator
    ) -> GeneratedRequests:
        """`kind_counts` is parallel to `kind_indices`."""
        scenario, effects = self._scenario, self._world.context_effects
        kinds = np.arange(len(kind_counts)).repeat(kind_counts)
        contexts, counts = effects.sample_contexts(len(kinds), rng), np.ones_like(kinds)
        if not (scenario.dropout or scenario.bids or self._world.sends_predictions):
            keys = effects.encode_contexts(contexts).value_keys.sum(axis=1) + kinds
            _, rows, counts = np.unique(keys, return_index=True, return_counts=True)
            kinds, contexts = kinds[rows], contexts[rows]
        multipliers = effects.compute_multipliers(contexts).scale(self._click_multipliers[kinds])
        batch = self._template.take_rows(kinds)
        shape = len(kinds), batch.ads.shape[1]
        if self._world.catalog.context_features:
            batch = batch._replace(contexts=effects.encode_contexts(contexts))
        if scenario.dropout:
            is_dropped = rng.random(shape, dtype=np.float32) < scenario.dropout
            if batch.pinned is not None:
                is_dropped &= (batch.ads[..., None] != batch.pinned[:, None]).all(axis=2)
            batch = batch._replace(ads=np.where(is_dropped, NO_AD, batch.ads))
        if scenario.has_bids:
            noise = _sample_factors(scenario.bids.spread if scenario.bids else 1, shape, rng)
            batch = batch._replace(bids=self._bids[kinds[:, None], batch.ads] * noise)
        if self._world.sends_predictions:
            predictions = self._sample_predictions(batch.ads, multipliers, prediction_rng)
            batch = batch._replace(predicted_ctrs=predictions)
        return GeneratedRequests(batch, counts, self.kind_indices[kinds], contexts, multipliers)

    def decode_request(self, requests: GeneratedRequests, row: int) -> Request:
        batch, world = requests.batch, self._world
        request = world.requests[int(requests.kind_indices[row])]
        if request.context:
            context = world.context_effects.decode_context(requests.contexts[row])
            request = request._replace(context=context)
        if request.candidates is None:
            return request
        ads = batch.ads[row % len(batch.ads)]
        is_listed = ads != NO_AD
        values, predicted_ctrs = (
            None if table is None else tuple(table[row, is_listed].tolist())
            for table in (batch.bids, batch.predicted_ctrs)
        )
        candidates = tuple(ads[is_listed].tolist())
        return request._replace(candidates=candidates, values=values, predicted_ctrs=predicted_ctrs)

    def encode_listed_ads(self, requests: GeneratedRequests) -> sparse.csr_array:  # [rows, ads]
        """Return `request_features.encode_listed_ads` of the rows, without decoding each."""
        ads, row_count = requests.batch.ads, len(requests.counts)
        if not self._scenario.dropout:
            return self._listed_ads[self.kind_indices.searchsorted(requests.kind_indices)]
        if ads.shape[1] > MAX_LISTED_ADS:
            return encode_listed_ads([self.decode_request(requests, i) for i in range(row_count)])
        is_listed = ads != NO_AD
        offsets = np.append(0, is_listed.sum(axis=1).cumsum()).astype(np.int32)
        entries = np.ones(offsets[-1], dtype=np.int8), ads[is_listed].astype(np.int32), offsets
        return sparse.csr_array(entries, shape=(row_count, 1 << AD_INDEX_BITS))

    @cached_property
    def _listed_ads(self) -> sparse.csr_array:  # [kinds, ads]
        return encode_listed_ads(self._requests)

    def _sample_predictions(self, ads: Ints, multipliers: CtrMultipliers, rng: Generator) -> Floats:
        world, predictions = self._world, self._scenario.predictions
        assert predictions is not None
        base_ctrs = world.ctrs_by_size[:, 0] + world.ctrs_by_class.max(axis=1)  # [ads]
        rows = np.arange(len(multipliers.by_ad))[:, None]
        ctrs = base_ctrs[ads] * multipliers.by_ad[rows, ads] * multipliers.by_size[:, :1]
        ctrs = ctrs**predictions.signal * base_ctrs.mean() ** (1 - predictions.signal)
        ctrs *= predictions.bias ** self._log_biases[ads]
        return np.asarray(np.minimum(ctrs * _sample_factors(predictions.noise, ctrs.shape, rng), 1))


def _sample_factors(spread: float, shape: tuple[int, ...], rng: Generator) -> Floats:
    """Sample log-normal factors with median 1 and geometric standard deviation `spread`."""
    return np.asarray(np.exp(np.log(spread) * rng.standard_normal(shape, dtype=np.float32)))
