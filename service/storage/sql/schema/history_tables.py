"""The tables of decisions, and of everything derived from them."""

from sqlalchemy import BigInteger, Boolean, Date, Double, Index, Integer, LargeBinary, Text

from service.storage.sql.schema.base import define_table

# One row. `revision` counts admin writes, and `leases` id leases.
installation = define_table(
    "installation",
    "id",
    id=Text,
    secret=LargeBinary,
    revision=BigInteger,
    leases=BigInteger,
    pruned_before=BigInteger,
)

# decision_rows.py converts rows by column position. Tuples are JSON arrays. The columns after
# `delays` are null in the rows of release 0.1.0.
decisions = define_table(
    "decisions",
    "id",
    "phase candidates shown clicked context bids predicted_ctrs pinned ad_values cost_per_ad "
    "holdout_share experiment_group treatment_share unit_hash differs_from_baseline request_id "
    "sample_index",
    id=BigInteger().with_variant(Integer, "sqlite"),  # only INTEGER aliases SQLite's rowid
    slot_id=Integer,
    served_at=BigInteger,
    expires_at=BigInteger,
    revision=BigInteger,
    policy=Text,
    phase=Text,
    ads=Text,
    cls=Integer,
    propensity=Double,
    marginals=Text,
    holdout=Boolean,
    min_size=Integer,
    max_size=Integer,
    candidates=Text,
    exclude=Text,
    shown=Text,
    clicked=Text,
    delays=Text,
    context=Text,
    bids=Text,
    predicted_ctrs=Text,
    pinned=Text,
    ad_values=Text,
    cost_per_ad=Double,
    holdout_share=Double,
    experiment_group=Text,
    treatment_share=Double,
    unit_hash=BigInteger,
    differs_from_baseline=Boolean,
    request_id=Text,
    sample_index=BigInteger,
)
Index("decisions_by_expiry", decisions.c.slot_id, decisions.c.expires_at)
Index(
    "decisions_by_sample_index",
    decisions.c.slot_id,
    decisions.c.sample_index,
    sqlite_where=decisions.c.sample_index.is_not(None),
    postgresql_where=decisions.c.sample_index.is_not(None),
)

# Keys are defined in service.domain.counters. `seq` increases per write to a slot,
# for incremental reads.
counters = define_table(
    "counters", "slot_id key", slot_id=Integer, key=BigInteger, value=BigInteger, seq=BigInteger
)

# For analysts: cell counts by UTC day of serving. Positions are 1-based.
daily_counts = define_table(
    "daily_counts",
    "slot_id day ad cls size position",
    slot_id=Integer,
    day=Date,
    ad=Integer,
    cls=Integer,
    size=Integer,
    position=Integer,
    impressions=BigInteger,
    clicks=BigInteger,
    revenue=Double,
)

# Policy state and reports: derived from the counts, and replaced by compare-and-set.
documents = define_table(
    "documents",
    "slot_id kind",
    slot_id=Integer,
    kind=Text,
    version=BigInteger,
    summary=Text,
    body=LargeBinary,
)

phase_changes = define_table(
    "phase_changes",
    "slot_id version",
    "phase",
    slot_id=Integer,
    version=BigInteger,
    at=BigInteger,
    decisions=BigInteger,
    policy=Text,
    phase=Text,
)

# Cumulative totals over time, for the dashboard's curves.
snapshots = define_table(
    "snapshots",
    "slot_id at",
    "lift lift_low lift_high",
    slot_id=Integer,
    at=BigInteger,
    decisions=BigInteger,
    impressions=BigInteger,
    clicks=BigInteger,
    estimated_regret=Double,
    lift=Double,
    lift_low=Double,
    lift_high=Double,
)

# The last entry archived from each Redis partition's stream.
cursors = define_table("cursors", "part", part=Integer, epoch=Text, seq=BigInteger, link=Text)
