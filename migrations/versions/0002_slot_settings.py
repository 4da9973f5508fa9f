"""Ad groups, the retirement of removed ads, and the columns that list slots without their ads."""

import json
import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

STATEMENTS = """
ALTER TABLE slots ADD COLUMN policy TEXT NOT NULL DEFAULT '';
ALTER TABLE slots ADD COLUMN ad_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ads ADD COLUMN ad_group TEXT;
ALTER TABLE ads ADD COLUMN seen_at BIGINT;
ALTER TABLE ads ADD COLUMN removed_at BIGINT;
ALTER TABLE ads ADD COLUMN retention TEXT NOT NULL DEFAULT 'loaded';
ALTER TABLE ad_revisions ADD COLUMN ad_group TEXT;
UPDATE slots SET ad_count = (
    SELECT count(*) FROM ads WHERE slot_id = slots.id AND status <> 'removed'
);
UPDATE ads SET retention = 'retired' WHERE (slot_id, ad) IN (
    SELECT slot_id, ad FROM (
        SELECT slot_id, ad,
            row_number() OVER (PARTITION BY slot_id ORDER BY revision DESC, ad DESC) AS recency
        FROM ads WHERE status = 'removed'
    ) AS removed_ads WHERE recency > 500
);
CREATE INDEX ads_by_name ON ads (slot_id, name, retention);
CREATE INDEX ads_by_retention ON ads (retention, slot_id, revision);
CREATE INDEX slots_by_name ON slots (name)
"""
SELECT_LATEST_SETTINGS = """
SELECT slot_id, settings FROM slot_revisions AS outer_revisions WHERE revision = (
    SELECT max(revision) FROM slot_revisions WHERE slot_id = outer_revisions.slot_id
)
"""


def upgrade() -> None:
    connection = op.get_bind()
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
    # The time of an earlier removal is unknown, so its feedback window counts from now.
    set_removal_time = sa.text("UPDATE ads SET removed_at = :now WHERE status = 'removed'")
    connection.execute(set_removal_time, {"now": int(time.time() * 1000)})
    rows = connection.execute(sa.text(SELECT_LATEST_SETTINGS))
    policies = [{"id": slot_id, "policy": json.loads(text)["policy"]} for slot_id, text in rows]
    if policies:
        connection.execute(sa.text("UPDATE slots SET policy = :policy WHERE id = :id"), policies)
