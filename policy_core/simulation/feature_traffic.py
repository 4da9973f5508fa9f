"""Simulated traffic whose requests have features, or whose CTRs depend on a context."""

from collections.abc import Iterator
from random import Random

import numpy as np
from numpy.random import Generator

from policy_core.actions import get_feasible_actions
from policy_core.domain.catalog import NO_AD, Page, Pages
from policy_core.domain.cells import HOLDOUT_GROUP, POLICY_GROUP, Stratum, encode_page_cells
from policy_core.domain.observations import build_observations
from policy_core.numeric.arrays import Ints
from policy_core.planning.plan import Plan
from policy_core.simulation.click_delay import ClickQueue
from policy_core.simulation.environment import World
from policy_core.simulation.observation_log import ObservationLog
from policy_core.simulation.request_generator import GeneratedRequests, RequestGenerator
from policy_core.simulation.run import ServedRequest
from policy_core.simulation.traffic import Batch, TrafficGenerator

REQUEST_SAMPLE_SIZE = 2000
_MAX_CHUNK_ELEMENTS = 1 << 21
_MIN_ROWS_FOR_ALL_SAMPLES = 1 / 3
"""Scoring every sample of every request is faster if this share of the pairs is needed anyway."""

type _Selection = tuple[Ints, Pages, Ints]
"""For each page: its request's row, the page, and the number of times that it is served."""


class FeatureTraffic(TrafficGenerator):
    def __init__(
        self, world: World, click_queue: ClickQueue, log: ObservationLog | None, rng: Generator
    ) -> None:
        self._log = log
        self._prediction_rng, self._sample_rng = rng.spawn(2)
        self._python_rng = Random(int(rng.integers(2**63)))
        self._log_biases = self._prediction_rng.standard_normal(len(world.scenario.ad_names))
        super().__init__(world, click_queue, rng)

    def set_world(self, world: World) -> None:
        self.world = world
        requests = [feasible.request for feasible in world.feasible_sets]
        has_features = np.array([request.has_features for request in requests])
        self._generators = [
            RequestGenerator(world, np.flatnonzero(has_features == value), self._log_biases)
            for value in np.unique(has_features)
        ]
        self._strata = [
            [Stratum.from_request(request, group) for group in (POLICY_GROUP, HOLDOUT_GROUP)]
            for request in requests
        ]
        self._stratum_keys = np.array([[stratum.key for stratum in row] for row in self._strata])
        element_count = world.oracle.scorer.count_elements(world.catalog.ad_count, 1)
        self._chunk_length = (
            _MAX_CHUNK_ELEMENTS // (element_count + len(world.scenario.effects)) + 1
        )

    def serve_rounds(self, plan: Plan, round_range: range, holdout_share: float) -> Iterator[Batch]:
        for start in round_range[:: self._chunk_length]:
            rounds = range(start, min(start + self._chunk_length, round_range.stop))
            kind_counts = self._rng.multinomial(len(rounds), self._kind_probabilities)
            for generator in self._generators:
                if (counts := kind_counts[generator.kind_indices]).any():
                    requests = generator.generate_requests(counts, self._rng, self._prediction_rng)
                    yield from self._serve_requests(
                        plan, generator, requests, rounds, holdout_share
                    )

    def _serve_requests(
        self,
        plan: Plan,
        generator: RequestGenerator,
        requests: GeneratedRequests,
        rounds: range,
        holdout_share: float,
    ) -> Iterator[Batch]:
        holdout_counts = self._rng.binomial(requests.counts, holdout_share)
        policy_counts = requests.counts - holdout_counts
        if plan.is_uniform:
            selection = self._select_uniform_pages(generator, requests, policy_counts)
        else:
            selection = self._select_plan_pages(plan, requests, policy_counts)
        rows, pages, serve_counts = _concatenate_selections(
            [selection, self._select_uniform_pages(generator, requests, holdout_counts)]
        )
        in_holdout = (np.arange(len(rows)) >= len(selection[0])).astype(np.int64)
        self._record_pages(generator, requests, (rows, pages, serve_counts), in_holdout, rounds)
        groups = 2 * requests.kind_indices[rows] + in_holdout
        for group in np.flatnonzero(np.bincount(groups)).tolist():
            (kind_index, holdout), is_member = divmod(group, 2), groups == group
            counts = serve_counts[is_member]
            self._accumulator.add_decisions(self._strata[kind_index][holdout], int(counts.sum()))
            group_pages = Pages(pages.ads[is_member], pages.classes[is_member])
            yield Batch(rounds, kind_index, bool(holdout), group_pages, counts)

    def _select_plan_pages(
        self, plan: Plan, requests: GeneratedRequests, counts: Ints
    ) -> _Selection:
        batch, sample_count = requests.batch, plan.sample_count
        pairs = (np.arange(len(counts)) * sample_count).repeat(counts)
        pairs += self._rng.integers(sample_count, size=len(pairs))
        pairs, serve_counts = np.unique(pairs, return_counts=True)
        rows, samples = np.divmod(pairs, sample_count)
        if len(pairs) >= _MIN_ROWS_FOR_ALL_SAMPLES * len(counts) * sample_count:
            ads, classes = plan.select_batch_pages(batch)
            return rows, Pages(ads[rows, samples], classes[rows, samples]), serve_counts
        ads, classes = plan.select_batch_pages(batch.take_rows(rows), samples[:, None])
        return rows, Pages(ads[:, 0], classes[:, 0]), serve_counts

    def _select_uniform_pages(
        self, generator: RequestGenerator, requests: GeneratedRequests, counts: Ints
    ) -> _Selection:
        catalog, rows = self.world.catalog, np.arange(len(counts)).repeat(counts)
        pages = Pages.from_empty_pages(len(rows), catalog.max_size)
        if self.world.scenario.dropout:
            for index, row in enumerate(rows.tolist()):
                feasible = get_feasible_actions(catalog, generator.decode_request(requests, row))
                ads, pages.classes[index] = feasible.sample_uniform_page(self._python_rng)
                pages.ads[index, : len(ads)] = ads
        else:
            kind_indices = requests.kind_indices[rows]
            for kind_index in np.flatnonzero(np.bincount(kind_indices)):
                members, feasible = kind_indices == kind_index, self.world.feasible_sets[kind_index]
                kind_pages = feasible.sample_uniform_pages(int(members.sum()), self._rng)
                pages.ads[members], pages.classes[members] = kind_pages
        return rows, pages, np.ones_like(rows)

    def _record_pages(
        self,
        generator: RequestGenerator,
        requests: GeneratedRequests,
        selection: _Selection,
        in_holdout: Ints,  # [pages], 0 or 1
        rounds: range,
    ) -> None:
        (rows, pages, serve_counts), batch, oracle = selection, requests.batch, self.world.oracle
        multipliers = requests.multipliers.scale(self._compute_time_multiplier(rounds))
        outcomes = oracle.compute_outcomes(batch, multipliers, rows, pages)
        page_indices, keys = encode_page_cells(pages, 0)
        keys |= self._stratum_keys[requests.kind_indices[rows], in_holdout][page_indices]
        impressions, cell_rows = serve_counts[page_indices], rows[page_indices]
        cell_indices = self._accumulator.find_cell_indices(keys)
        clicks, arrival_times = self._record_impressions(
            cell_indices, impressions, outcomes.ctrs, rounds
        )
        if self._log and batch.contexts and len(keys):
            predictions = batch.predicted_ctrs
            observations = build_observations(
                keys,
                impressions,
                np.zeros_like(clicks),
                (rounds.start + rounds.stop) / 2,
                feature_keys=batch.contexts.feature_keys,
                context=batch.contexts.value_keys[cell_rows],
                listed_ads=generator.encode_listed_ads(requests)[cell_rows],
                predicted_ctrs=None
                if predictions is None
                else predictions[cell_rows, outcomes.columns],
            )
            self._log.add_rows(observations, clicks, arrival_times)

        optimal_rewards = oracle.compute_optimal_rewards(batch, multipliers)[rows]
        regrets = np.maximum(optimal_rewards - outcomes.net_rewards, 0)  # rounding and clipping
        self.optimal_reward += float(serve_counts @ optimal_rewards)
        self.regret += float(serve_counts @ regrets)
        rate = min(REQUEST_SAMPLE_SIZE / self.world.scenario.horizon, 1)
        for index in np.arange(len(rows)).repeat(self._sample_rng.binomial(serve_counts, rate)):
            ads = tuple(ad for ad in pages.ads[index].tolist() if ad != NO_AD)
            page, regret = Page(ads, int(pages.classes[index])), float(regrets[index])
            request = generator.decode_request(requests, rows[index])
            self.request_sample.append(
                ServedRequest(request, page, bool(in_holdout[index]), regret)
            )


def _concatenate_selections(selections: list[_Selection]) -> _Selection:
    rows, pages, serve_counts = zip(*selections, strict=True)
    ads, classes = map(np.concatenate, zip(*pages, strict=True))
    return np.concatenate(rows), Pages(ads, classes), np.concatenate(serve_counts)
