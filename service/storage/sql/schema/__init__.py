"""The SQL schema after all migrations. Times are Unix milliseconds; JSON is stored as text."""

from service.storage.sql.schema.base import metadata
from service.storage.sql.schema.history_tables import (
    counters,
    cursors,
    daily_counts,
    decisions,
    documents,
    installation,
    phase_changes,
    snapshots,
)
from service.storage.sql.schema.slot_tables import ad_revisions, ads, classes, slot_revisions, slots
from service.storage.sql.schema.statistics_tables import (
    context_values,
    daily_context_counts,
    daily_totals,
    experiment_sums,
    holdout_sums,
    imports,
    observation_chunks,
    observation_snapshots,
    sample_ranges,
)

__all__ = [
    "ad_revisions",
    "ads",
    "classes",
    "context_values",
    "counters",
    "cursors",
    "daily_context_counts",
    "daily_counts",
    "daily_totals",
    "decisions",
    "documents",
    "experiment_sums",
    "holdout_sums",
    "imports",
    "installation",
    "metadata",
    "observation_chunks",
    "observation_snapshots",
    "phase_changes",
    "sample_ranges",
    "slot_revisions",
    "slots",
    "snapshots",
]
