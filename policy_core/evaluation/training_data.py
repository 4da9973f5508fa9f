"""A log as the input of a policy or a model: its counts and its observations."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from policy_core.domain.cells import Cells, Stratum, encode_cell_key
from policy_core.domain.counts import Counts
from policy_core.domain.observation_sampling import downsample_observations
from policy_core.domain.observations import Observations, merge_observations
from policy_core.domain.request import Request
from policy_core.domain.request_features import build_request_observations
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError
from policy_core.numeric.arrays import Ints
from policy_core.planning.policy import Feature, Policy

type CellEntries = tuple[Ints, Ints, Ints, Ints]
"""Parallel arrays of request indices, cell keys, impressions and clicks."""

_ENTRIES_PER_CHUNK = 500_000


def list_cell_entries(log: AggregatedLog) -> CellEntries:
    """Return one entry for each ad of each row group."""
    rows = log.rows
    group, _ = ad_entries = rows.has_ad.nonzero()
    request_indices, impressions = rows.request_index[group], rows.row_count[group]
    cell_keys = encode_cell_key(
        rows.ad[ad_entries],
        rows.page_class[group],
        rows.size[group],
        rows.position[ad_entries],
        log.stratum_keys[request_indices],
    )
    return request_indices, cell_keys, impressions, impressions * rows.click[ad_entries]


def build_counts(log: AggregatedLog) -> Counts:
    """Return the counts of `log`, with zero delay for every click."""
    _, entry_keys, *amounts = list_cell_entries(log)
    keys, cell_index = np.unique(entry_keys, return_inverse=True)
    impressions, clicks = (
        np.bincount(cell_index, amount, len(keys)).astype(amount.dtype) for amount in amounts
    )
    distinct_keys, stratum_index = np.unique(log.stratum_keys, return_inverse=True)
    decision_counts = np.bincount(
        stratum_index[log.rows.request_index], log.rows.decision_count, len(distinct_keys)
    )
    decisions = {
        Stratum.from_key(key): round(count)
        for key, count in zip(distinct_keys.tolist(), decision_counts.tolist(), strict=True)
        if round(count)
    }
    counts = Counts(Cells(keys), impressions, clicks, decisions)
    counts.delays[0] = clicks.sum()
    return counts


def build_log_observations(log: AggregatedLog, rng: Generator) -> Observations | None:
    """Return the observations of `log`, or None if no request has features."""
    if not any(request.has_features for request in log.requests):
        return None
    return add_observations(None, log.requests, list_cell_entries(log), rng)


def add_observations(
    observations: Observations | None,
    requests: list[Request],
    entries: CellEntries,
    rng: Generator,
) -> Observations | None:
    """Merge the `entries` of requests with features into `observations`, in bounded memory."""
    entry_indices = np.flatnonzero(Cells(entries[1]).restricted)
    for start in range(0, len(entry_indices), _ENTRIES_PER_CHUNK):
        chunk = entry_indices[start : start + _ENTRIES_PER_CHUNK]
        request_indices, cell_keys, impressions, clicks = (column[chunk] for column in entries)
        distinct_indices, inverse = np.unique(request_indices, return_inverse=True)
        chunk_requests = [requests[index] for index in distinct_indices.tolist()]
        part = build_request_observations(
            chunk_requests, inverse, cell_keys, impressions, clicks, served_at=0.0
        )
        merged = merge_observations([observations, part] if observations else [part], None)
        observations = downsample_observations(merged, rng)
    return observations


def adapt_log_to_policy(log: AggregatedLog, policy: Policy[Any]) -> AggregatedLog:
    """Return `log` without the context and the predictions that `policy` cannot use.

    Raise `EstimationError` if `policy` cannot serve the catalog, the bids or the page rules.
    """
    log.require_policy_limits("a policy")
    catalog, requests = log.catalog, log.requests
    if "empty_page" not in policy.supported_features:
        catalog = replace(catalog, min_size=max(catalog.min_size, 1))
    if "context" not in policy.supported_features:
        catalog = replace(catalog, context_features=())
        requests = [request._replace(context=()) for request in requests]
    if "predicted_ctr" not in policy.supported_features:
        requests = [request._replace(predicted_ctrs=None) for request in requests]
    served_requests = [requests[index] for index in np.unique(log.rows.request_index).tolist()]
    is_required: dict[Feature, bool] = {
        "bids": any(request.values for request in served_requests),
        "pinned": any(request.pinned for request in served_requests),
    }
    if reason := policy.find_incompatibility(catalog) or policy.find_unsupported_feature(
        filter(is_required.__getitem__, is_required)
    ):
        raise EstimationError(reason)
    return replace(log, catalog=catalog, requests=requests)


def assign_missing_positions(log: AggregatedLog) -> AggregatedLog:
    """If `log` has no positions, impute uniformly random ones, which have no effect on CTR."""
    if log.has_positions or log.catalog.max_size == 1:
        return log
    rows, rng = log.rows, np.random.default_rng(0)
    is_on_page = np.arange(log.catalog.max_size) < np.maximum(rows.size, 1)[:, None]
    row_counts = rng.multinomial(rows.row_count, is_on_page / is_on_page.sum(axis=1, keepdims=True))
    group, position = row_counts.nonzero()
    rows = replace(rows[group], position=position[:, None], row_count=row_counts[group, position])
    return replace(log, rows=rows)
