"""Two sources of logged outcomes for a learning policy. Both sample rows without replacement."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from policy_core.domain.catalog import Pages
from policy_core.domain.cells import Cells, encode_page_cells
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.replay_eligibility import compute_expected_matches
from policy_core.evaluation.rows import hash_pages
from policy_core.evaluation.training_data import list_cell_entries
from policy_core.numeric.arrays import Floats, Ints, find_key_indices
from policy_core.numeric.hashing import combine_hashes

type PageSampler = Callable[[Ints], Pages]
"""Samples one page from the current plan for each request index."""

_MAX_PROPOSAL_COUNT = 100_000


class ReplayBatch(NamedTuple):
    """Outcomes of consecutive rounds. Fewer rounds than requested means the log is exhausted."""

    stratum_keys: Ints  # [rounds]
    request_indices: Ints  # [impressions]
    cell_keys: Ints  # [impressions]
    clicks: Ints  # [impressions]
    gross_reward: float

    @property
    def round_count(self) -> int:
        return len(self.stratum_keys)


class ReplaySource(Protocol):
    def draw_batch(self, sample_pages: PageSampler, round_count: int) -> ReplayBatch: ...


class CellQueueSource:
    """One shuffled queue of outcomes per cell, stratum and context.

    Dequeuing n shuffled outcomes is a hypergeometric draw, so only counts are stored.
    """

    def __init__(self, log: AggregatedLog, rng: Generator) -> None:
        rows, self._log = log.rows, log
        self._rng, self._stratum_keys = rng, log.stratum_keys
        self._cumulative_decisions: Floats = np.bincount(
            rows.request_index, rows.decision_count
        ).cumsum()  # [requests]
        contexts = [request.context for request in log.requests]
        index_by_context = {context: index for index, context in enumerate(contexts)}
        self._context_indices = np.array([index_by_context[context] for context in contexts])
        request_indices, cell_keys, *amounts = list_cell_entries(log)
        self._queue_keys, queue = np.unique(
            self._encode_queue_keys(request_indices, cell_keys), return_inverse=True
        )
        # The extra, empty queue represents every cell that is not in the log.
        self._remaining_impressions, self._remaining_clicks = (
            np.bincount(queue, amount, len(self._queue_keys) + 1).astype(np.int64)
            for amount in amounts
        )

    def draw_batch(self, sample_pages: PageSampler, round_count: int) -> ReplayBatch:
        offsets = self._rng.random(round_count) * self._cumulative_decisions[-1]
        request_indices = self._cumulative_decisions.searchsorted(offsets, "right")
        stratum_keys = self._stratum_keys[request_indices]
        round_index, keys = _encode_cells(sample_pages(request_indices), stratum_keys)
        request_indices = request_indices[round_index]
        queue = find_key_indices(self._encode_queue_keys(request_indices, keys), self._queue_keys)
        ranks = _count_earlier_occurrences(queue)
        is_exhausted = ranks >= self._remaining_impressions[queue]
        served_count = round_index[is_exhausted].min(initial=round_count)
        is_served = round_index < served_count
        request_indices, keys = request_indices[is_served], keys[is_served]
        queue, inverse, impressions = np.unique(
            queue[is_served], return_inverse=True, return_counts=True
        )
        clicked_count = self._remaining_clicks[queue]
        unclicked_count = self._remaining_impressions[queue] - clicked_count
        clicks = self._rng.hypergeometric(clicked_count, unclicked_count, impressions)
        self._remaining_impressions[queue] -= impressions
        self._remaining_clicks[queue] -= clicks
        # The rounds are exchangeable, so the first impressions of a queue can take its clicks.
        is_clicked = ranks[is_served] < clicks[inverse]
        clicked_ads = Cells(keys[is_clicked]).ad.tolist()
        reward = sum(
            map(self._get_value, request_indices[is_clicked].tolist(), clicked_ads, strict=True)
        )
        return ReplayBatch(
            stratum_keys[:served_count], request_indices, keys, is_clicked.astype(np.int64), reward
        )

    def _encode_queue_keys(self, request_indices: Ints, cell_keys: Ints) -> Ints:
        return combine_hashes(cell_keys, self._context_indices[request_indices])

    def _get_value(self, request_index: int, ad: int) -> float:
        request = self._log.requests[request_index]
        bid = dict(zip(request.candidates or (), request.values or (), strict=False)).get(ad)
        return float(self._log.catalog.values[ad]) if bid is None else bid


class RejectionSamplingSource:
    """Rejection replay (Li et al. 2011) on the shuffled decisions.

    A uniform size does not give a uniform page. Accepting a decision with probability
    (minimum propensity) / (its propensity) gives every page the same match probability.
    """

    def __init__(self, log: AggregatedLog, rng: Generator) -> None:
        rows = log.rows
        self._rows, self._stratum_keys, self._catalog = rows, log.stratum_keys, log.catalog
        acceptance_probability = (
            rows.inverse_propensity_sum / rows.row_count / rows.max_inverse_propensity.max()
        )
        accepted_counts = rng.binomial(rows.row_count, acceptance_probability.clip(max=1))
        self._stream = rng.permutation(np.arange(len(rows)).repeat(accepted_counts))
        self._page_hashes = hash_pages(rows.ad)
        self._proposals_per_match = max(1, round(len(self._stream) / compute_expected_matches(log)))

    def draw_batch(self, sample_pages: PageSampler, round_count: int) -> ReplayBatch:
        matched_groups = self._stream[:0]
        while (missing_count := round_count - len(matched_groups)) and len(self._stream):
            proposal_count = min(2 * missing_count * self._proposals_per_match, _MAX_PROPOSAL_COUNT)
            groups = self._stream[:proposal_count]
            proposed_hashes = hash_pages(sample_pages(self._rows.request_index[groups]).ads)
            matches = np.flatnonzero(proposed_hashes == self._page_hashes[groups])[:missing_count]
            matched_groups = np.append(matched_groups, groups[matches])
            consumed_count = matches[-1] + 1 if len(matches) == missing_count else len(groups)
            self._stream = self._stream[consumed_count:]
        rows = self._rows[matched_groups]
        stratum_keys = self._stratum_keys[rows.request_index]
        round_index, keys = _encode_cells(Pages(rows.ad, rows.page_class), stratum_keys)
        clicks = rows.click[rows.has_ad].astype(np.int64)
        reward = float(rows.compute_gross_rewards(self._catalog).sum())
        return ReplayBatch(stratum_keys, rows.request_index[round_index], keys, clicks, reward)


def _encode_cells(pages: Pages, stratum_keys: Ints) -> tuple[Ints, Ints]:
    """Apply `encode_page_cells` with one stratum key per page."""
    page_indices, keys = encode_page_cells(pages, 0)
    return page_indices, keys | stratum_keys[page_indices]


def _count_earlier_occurrences(labels: Ints) -> Ints:
    """Return, for each entry, the number of earlier entries with the same label."""
    order = labels.argsort(kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return counts
