"""Updates the sums by day: of cells, of page sizes, of the holdout and of the experiment."""

import numpy as np
from sqlalchemy import Connection

from policy_core.numeric.hashing import combine_hashes
from service.domain.outcomes import Outcomes
from service.storage.sql.schema import daily_counts, daily_totals, experiment_sums, holdout_sums
from service.storage.sql.sums import increment_sums

UNIT_BUCKET_COUNT = 128
"""Units are hashed into buckets, whose sums give the variance by unit without a row per unit."""


def update_daily_sums(connection: Connection, outcomes: Outcomes) -> None:
    size_keys = outcomes.slot_ids, outcomes.days, outcomes.sizes
    increment_sums(connection, daily_totals, size_keys, outcomes.totals)
    _update_daily_counts(connection, outcomes)
    groups = outcomes.fields["experiment_group"]
    control_indices = []
    if any(groups):
        control_indices = [index for index, group in enumerate(groups) if group == "control"]
        experiment_indices = [index for index, group in enumerate(groups) if group]
        _update_experiment_sums(connection, outcomes, experiment_indices)
    _update_holdout_sums(connection, outcomes, control_indices)


def _update_daily_counts(connection: Connection, outcomes: Outcomes) -> None:
    indices = outcomes.decision_indices  # [impressions]
    keys = (
        outcomes.slot_ids[indices],
        outcomes.days[indices],
        outcomes.ads,
        outcomes.page_classes[indices],
        outcomes.sizes[indices],
        outcomes.positions + 1,
    )
    signs = outcomes.signs[indices]
    amounts = np.array([signs, signs * outcomes.ad_clicks, signs * outcomes.ad_revenues])
    increment_sums(connection, daily_counts, keys, amounts)


def _update_holdout_sums(
    connection: Connection, outcomes: Outcomes, control_indices: list[int]
) -> None:
    shares = outcomes.build_column("holdout_share", float)
    keys = outcomes.slot_ids, outcomes.days, shares, outcomes.build_column("holdout")
    measures = np.array([outcomes.clicks, outcomes.revenues, outcomes.revenues - outcomes.costs])
    amounts = np.concatenate([outcomes.signs[None], outcomes.totals, outcomes.signs * measures**2])
    if control_indices:
        amounts[:, control_indices] = 0
    increment_sums(connection, holdout_sums, keys, amounts)


def _update_experiment_sums(connection: Connection, outcomes: Outcomes, indices: list[int]) -> None:
    decisions = [outcomes.decisions[index] for index in indices]
    units = [
        decision.id if decision.unit_hash is None else decision.unit_hash for decision in decisions
    ]
    keys = (
        outcomes.slot_ids[indices],
        outcomes.days[indices],
        np.array([decision.treatment_share for decision in decisions], dtype=float),
        np.array([decision.experiment_group == "treatment" for decision in decisions]),
        combine_hashes(np.array(units), 0) % UNIT_BUCKET_COUNT,
    )
    signs = outcomes.signs[indices]
    is_differing = np.array([decision.differs_from_baseline for decision in decisions], dtype=bool)
    amounts = np.vstack([signs, outcomes.totals[:, indices], signs * is_differing])
    increment_sums(connection, experiment_sums, keys, amounts)
