"""A scenario's context: its features' distributions, and their effects on the true CTRs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from policy_core.domain.request import Context
from policy_core.domain.request_features import ContextKeys, hash_value
from policy_core.numeric.arrays import Floats, Ints
from policy_core.numeric.hashing import hash_text
from policy_core.simulation.scenario import Scenario

_ANY_VALUE = -1


class CtrMultipliers(NamedTuple):
    by_ad: Floats  # [requests, ads]
    by_size: Floats  # [requests, sizes]

    def scale(self, multipliers: Floats | float) -> CtrMultipliers:
        """Multiply all the CTRs of each request. `multipliers` is [requests] or a number."""
        return CtrMultipliers(self.by_ad, self.by_size * np.reshape(multipliers, (-1, 1)))


class ContextEffects:
    """A context is a row of value indices, with the features in the scenario's order."""

    def __init__(self, scenario: Scenario) -> None:
        self._shares = scenario.context
        self._value_names = [list(shares) for shares in scenario.context.values()]
        self._value_indices = {
            feature: {value: index for index, value in enumerate(shares)}
            for feature, shares in scenario.context.items()
        }
        self._value_keys = [
            np.array([hash_value(feature, value) for value in shares])
            for feature, shares in scenario.context.items()
        ]
        self._feature_keys = np.array(list(map(hash_text, scenario.context)), dtype=np.int64)
        self._cumulative_shares = [np.cumsum(list(s.values())) for s in scenario.context.values()]
        ad_indices = {name: index for index, name in enumerate(scenario.ad_names)}
        self._conditions = np.full((len(scenario.effects), len(scenario.context)), _ANY_VALUE)
        by_ad = np.ones((len(scenario.effects), len(ad_indices)))
        by_size = np.ones((len(scenario.effects), scenario.max_size))
        for row, effect in enumerate(scenario.effects):
            self._conditions[row] = [
                indices[effect.when[feature]] if feature in effect.when else _ANY_VALUE
                for feature, indices in self._value_indices.items()
            ]
            ads = [ad_indices[name] for name in effect.ad_multipliers]
            by_ad[row, ads] = list(effect.ad_multipliers.values())
            by_size[row] = np.multiply(effect.click_multiplier, effect.size_multipliers or 1)
        self._log_by_ad, self._log_by_size = (np.log(t.clip(min=1e-30)) for t in (by_ad, by_size))

    def sample_contexts(self, request_count: int, rng: Generator) -> Ints:  # [requests, features]
        contexts = np.empty((request_count, len(self._shares)), dtype=np.int64)
        for column, shares in zip(contexts.T, self._cumulative_shares, strict=True):
            column[:] = shares[:-1].searchsorted(rng.random(request_count) * shares[-1])
        return contexts

    def resolve_context(self, values: Mapping[str, str] | None = None) -> Ints:  # [1, features]
        """A feature that `values` omits takes its most frequent value."""
        modes = {feature: max(s, key=s.__getitem__) for feature, s in self._shares.items()}
        pairs = (modes | dict(values or {})).items()
        return np.array([[self._value_indices[name][value] for name, value in pairs]], np.int64)

    def decode_context(self, context: Ints) -> Context:
        rows = zip(self._shares, self._value_names, context.tolist(), strict=True)
        return tuple((feature, names[index]) for feature, names, index in rows)

    def encode_contexts(self, contexts: Ints) -> ContextKeys:
        """Return the keys that `request_features.encode_contexts` gives the decoded contexts."""
        order, value_keys = self._feature_keys.argsort(), np.empty_like(contexts)
        for column, feature in zip(value_keys.T, order, strict=True):
            column[:] = self._value_keys[feature][contexts[:, feature]]
        return ContextKeys(self._feature_keys[order], value_keys)

    def compute_multipliers(self, contexts: Ints) -> CtrMultipliers:
        is_match = np.ones((len(contexts), len(self._conditions)), dtype=bool)
        for values, conditions in zip(contexts.T, self._conditions.T, strict=True):
            is_match &= (values[:, None] == conditions) | (conditions == _ANY_VALUE)
        if not is_match.size:
            by_ad = np.broadcast_to(1.0, (len(contexts), self._log_by_ad.shape[1]))
            return CtrMultipliers(by_ad, np.ones((len(contexts), self._log_by_size.shape[1])))
        matches = is_match.astype(float)
        return CtrMultipliers(
            np.exp(matches @ self._log_by_ad), np.exp(matches @ self._log_by_size)
        )
