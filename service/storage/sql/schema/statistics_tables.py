"""The sums and the observations that are written with the decisions, and the imported logs."""

from sqlalchemy import BigInteger, Boolean, Date, Double, Index, Integer, LargeBinary, Text

from service.storage.sql.schema.base import define_table

# In the order of `Outcomes.totals`.
_TOTALS = {
    "decisions": BigInteger,
    "impressions": BigInteger,
    "clicks": BigInteger,
    "revenue": Double,
    "cost": Double,
}

daily_totals = define_table(
    "daily_totals", "slot_id day size", slot_id=Integer, day=Date, size=Integer, **_TOTALS
)

# context_values.py describes the columns, and converts rows by column position.
context_values = define_table(
    "context_values",
    "id",
    "value",
    id=BigInteger().with_variant(Integer, "sqlite"),
    slot_id=Integer,
    feature=Text,
    value=Text,
    is_pooled=Boolean,
    tracked_since=BigInteger,
    weight=BigInteger,
    last_served_at=BigInteger,
    value_count=Integer,
)
Index("context_values_by_feature", context_values.c.slot_id, context_values.c.feature)

daily_context_counts = define_table(
    "daily_context_counts",
    "slot_id value_id day size",
    slot_id=Integer,
    value_id=BigInteger,
    day=Date,
    size=Integer,
    **_TOTALS,
)

# statistics.py describes the columns of these two tables.
holdout_sums = define_table(
    "holdout_sums",
    "slot_id day holdout_share is_holdout",
    slot_id=Integer,
    day=Date,
    holdout_share=Double,
    is_holdout=Boolean,
    served=BigInteger,
    **_TOTALS,
    clicks_squared=BigInteger,
    revenue_squared=Double,
    reward_squared=Double,
)
experiment_sums = define_table(
    "experiment_sums",
    "slot_id day treatment_share is_treatment bucket",
    slot_id=Integer,
    day=Date,
    treatment_share=Double,
    is_treatment=Boolean,
    bucket=Integer,
    served=BigInteger,
    **_TOTALS,
    differing=BigInteger,
)

# The bounds of `decisions.sample_index` on each day.
sample_ranges = define_table(
    "sample_ranges",
    "slot_id day",
    slot_id=Integer,
    day=Date,
    first_index=BigInteger,
    last_index=BigInteger,
)

# `seq` is that of the counters that the same transaction wrote.
observation_chunks = define_table(
    "observation_chunks",
    "slot_id seq",
    slot_id=Integer,
    seq=BigInteger,
    row_count=Integer,
    body=LargeBinary,
)
# The sum of the chunks up to `seq`. Those up to `deleted_through` are deleted.
observation_snapshots = define_table(
    "observation_snapshots",
    "slot_id",
    slot_id=Integer,
    seq=BigInteger,
    deleted_through=BigInteger,
    row_count=Integer,
    body=LargeBinary,
)

imports = define_table(
    "imports",
    "slot_id fingerprint",
    "observations",
    slot_id=Integer,
    fingerprint=Text,
    source=Text,
    imported_at=BigInteger,
    decisions=BigInteger,
    impressions=BigInteger,
    clicks=BigInteger,
    counts=LargeBinary,
    observations=LargeBinary,
)
