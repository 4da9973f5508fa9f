"""Request features in `decisions`, revenue, sums by day, observations and imports.

A stored decision counts with the values and the cost of its revision. A pruned one, which remains
only in `daily_counts`, counts with those of the slot's oldest stored decision, or with the current
ones if there is none. It is not in `holdout_sums`, since its holdout share is unknown.
"""

from alembic import op

revision = "0003"
down_revision = "0002"

DECISION_COLUMNS = """
context TEXT, bids TEXT, predicted_ctrs TEXT, pinned TEXT, ad_values TEXT, cost_per_ad {real},
holdout_share {real}, experiment_group TEXT, treatment_share {real}, unit_hash BIGINT,
differs_from_baseline BOOLEAN, request_id TEXT, sample_index BIGINT
"""

TOTALS = """decisions BIGINT NOT NULL, impressions BIGINT NOT NULL, clicks BIGINT NOT NULL,
    revenue {real} NOT NULL, cost {real} NOT NULL"""

SCHEMA = """
ALTER TABLE daily_counts ADD COLUMN revenue {real} NOT NULL DEFAULT 0;
CREATE TABLE daily_totals (
    slot_id INTEGER NOT NULL, day DATE NOT NULL, size INTEGER NOT NULL, {totals},
    PRIMARY KEY (slot_id, day, size)
) {clustered};
CREATE TABLE context_values (
    id {row_key} NOT NULL PRIMARY KEY, slot_id INTEGER NOT NULL, feature TEXT NOT NULL, value TEXT,
    is_pooled BOOLEAN NOT NULL, tracked_since BIGINT NOT NULL, weight BIGINT NOT NULL,
    last_served_at BIGINT NOT NULL, value_count INTEGER NOT NULL
);
CREATE INDEX context_values_by_feature ON context_values (slot_id, feature);
CREATE TABLE daily_context_counts (
    slot_id INTEGER NOT NULL, value_id BIGINT NOT NULL, day DATE NOT NULL, size INTEGER NOT NULL,
    {totals},
    PRIMARY KEY (slot_id, value_id, day, size)
) {clustered};
CREATE TABLE holdout_sums (
    slot_id INTEGER NOT NULL, day DATE NOT NULL, holdout_share {real} NOT NULL,
    is_holdout BOOLEAN NOT NULL, served BIGINT NOT NULL, {totals},
    clicks_squared BIGINT NOT NULL, revenue_squared {real} NOT NULL, reward_squared {real} NOT NULL,
    PRIMARY KEY (slot_id, day, holdout_share, is_holdout)
) {clustered};
CREATE TABLE experiment_sums (
    slot_id INTEGER NOT NULL, day DATE NOT NULL, treatment_share {real} NOT NULL,
    is_treatment BOOLEAN NOT NULL, bucket INTEGER NOT NULL, served BIGINT NOT NULL, {totals},
    differing BIGINT NOT NULL,
    PRIMARY KEY (slot_id, day, treatment_share, is_treatment, bucket)
) {clustered};
CREATE TABLE sample_ranges (
    slot_id INTEGER NOT NULL, day DATE NOT NULL, first_index BIGINT NOT NULL,
    last_index BIGINT NOT NULL,
    PRIMARY KEY (slot_id, day)
) {clustered};
CREATE TABLE observation_chunks (
    slot_id INTEGER NOT NULL, seq BIGINT NOT NULL, row_count INTEGER NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (slot_id, seq)
);
CREATE TABLE observation_snapshots (
    slot_id INTEGER NOT NULL PRIMARY KEY, seq BIGINT NOT NULL, deleted_through BIGINT NOT NULL,
    row_count INTEGER NOT NULL, body {bytes} NOT NULL
);
CREATE TABLE imports (
    slot_id INTEGER NOT NULL, fingerprint TEXT NOT NULL, source TEXT NOT NULL,
    imported_at BIGINT NOT NULL, decisions BIGINT NOT NULL, impressions BIGINT NOT NULL,
    clicks BIGINT NOT NULL, counts {bytes} NOT NULL, observations {bytes},
    PRIMARY KEY (slot_id, fingerprint)
)
"""

# The write sequence moves from the installation's row to each slot's counter of decisions.
SEQUENCES = """
UPDATE counters SET seq = (SELECT writes FROM installation) WHERE "key" = {decisions_key};
ALTER TABLE installation DROP COLUMN writes
"""

SAMPLE_INDICES = """
UPDATE decisions SET sample_index = numbered.sample_index FROM (
    SELECT id, row_number() OVER (PARTITION BY slot_id ORDER BY served_at, id) AS sample_index
    FROM decisions WHERE candidates IS NOT NULL OR "exclude" <> '[]'
) AS numbered WHERE decisions.id = numbered.id;
CREATE INDEX decisions_by_sample_index ON decisions (slot_id, sample_index)
WHERE sample_index IS NOT NULL;
INSERT INTO sample_ranges
SELECT slot_id, {day}, min(sample_index), max(sample_index)
FROM decisions WHERE sample_index IS NOT NULL GROUP BY 1, 2
"""

# `stored_clicks` has a row per click on a shown ad, and `stored_pages` sums similar decisions.
STORED_HISTORY = """
CREATE TEMPORARY TABLE stored_clicks AS
SELECT decisions.id, slot_id, {day} AS day, CAST(page.value AS INTEGER) AS ad, cls,
    {size} AS size, {position} AS position, (
        SELECT value FROM ad_revisions
        WHERE slot_id = decisions.slot_id AND ad = CAST(page.value AS INTEGER)
            AND revision <= decisions.revision
        ORDER BY revision DESC LIMIT 1
    ) AS value
FROM decisions, {page_elements}, {click_elements}
WHERE clicked <> '[]' AND click.value = page.value;

CREATE TEMPORARY TABLE stored_pages AS
SELECT pages.*, CAST({settings} ->> 'holdout' AS {real}) AS holdout_share,
    size * CAST({settings} ->> 'cost_per_ad' AS {real}) AS page_cost
FROM (
    SELECT slot_id, {day} AS day, revision, holdout, {size} AS size, count(*) AS served,
        sum(CASE WHEN shown = '[]' AND ads <> '[]' THEN 0 ELSE 1 END) AS decisions,
        coalesce(sum(clicks), 0) AS clicks, coalesce(sum(clicks * clicks), 0) AS clicks_squared,
        coalesce(sum(revenue), 0) AS revenue, coalesce(sum(revenue * revenue), 0) AS revenue_squared
    FROM decisions LEFT JOIN (
        SELECT id, count(*) AS clicks, sum(value) AS revenue FROM stored_clicks GROUP BY id
    ) AS outcomes USING (id)
    GROUP BY 1, 2, 3, 4, 5
) AS pages JOIN slot_revisions ON slot_revisions.slot_id = pages.slot_id
    AND slot_revisions.revision = (
        SELECT max(revision) FROM slot_revisions
        WHERE slot_id = pages.slot_id AND revision <= pages.revision
    );

CREATE TEMPORARY TABLE pruned_revisions (slot_id INTEGER PRIMARY KEY, revision BIGINT);
INSERT INTO pruned_revisions
SELECT id, coalesce(min(stored_pages.revision), slots.revision)
FROM slots LEFT JOIN stored_pages ON slot_id = id GROUP BY id, slots.revision
"""

# Each sum starts as if every decision were pruned, and is then corrected for the stored ones.
SUMS = """
UPDATE daily_counts SET revenue = coalesce((
    SELECT value FROM ad_revisions JOIN pruned_revisions USING (slot_id)
    WHERE slot_id = daily_counts.slot_id AND ad = daily_counts.ad
        AND ad_revisions.revision <= pruned_revisions.revision
    ORDER BY ad_revisions.revision DESC LIMIT 1
), (SELECT value FROM ads WHERE slot_id = daily_counts.slot_id AND ad = daily_counts.ad)) * clicks
WHERE clicks > 0;
UPDATE daily_counts
SET revenue = stored.revenue + daily_counts.revenue * (clicks - stored.click_count) / clicks
FROM (
    SELECT slot_id, day, ad, cls, size, position, count(*) AS click_count, sum(value) AS revenue
    FROM stored_clicks GROUP BY 1, 2, 3, 4, 5, 6
) AS stored
WHERE (daily_counts.slot_id, daily_counts.day, daily_counts.ad, daily_counts.cls,
        daily_counts.size, daily_counts.position)
    = (stored.slot_id, stored.day, stored.ad, stored.cls, stored.size, stored.position);

INSERT INTO daily_totals
SELECT slot_id, day, size, sum(CASE WHEN position = 1 THEN impressions ELSE 0 END),
    sum(impressions), sum(clicks), sum(revenue), sum(impressions) * (
        SELECT CAST({settings} ->> 'cost_per_ad' AS {real})
        FROM slot_revisions JOIN pruned_revisions USING (slot_id)
        WHERE slot_id = daily_counts.slot_id
            AND slot_revisions.revision <= pruned_revisions.revision
        ORDER BY slot_revisions.revision DESC LIMIT 1
    )
FROM daily_counts GROUP BY slot_id, day, size;
UPDATE daily_totals
SET cost = stored.cost + daily_totals.cost * (decisions - stored.page_count) / decisions
FROM (
    SELECT slot_id, day, size, sum(served) AS page_count, sum(served * page_cost) AS cost
    FROM stored_pages WHERE size > 0 GROUP BY 1, 2, 3
) AS stored
WHERE (daily_totals.slot_id, daily_totals.day, daily_totals.size)
    = (stored.slot_id, stored.day, stored.size);

INSERT INTO holdout_sums
SELECT slot_id, day, holdout_share, holdout, sum(served), sum(decisions), sum(served * size),
    sum(clicks), sum(revenue), sum(served * page_cost), sum(clicks_squared), sum(revenue_squared),
    sum(revenue_squared - 2 * page_cost * revenue + served * page_cost * page_cost)
FROM stored_pages GROUP BY 1, 2, 3, 4
"""

# `daily_counts` has no empty pages. The pruned ones are dated to the creation of their slot.
EMPTY_PAGES = """
INSERT INTO daily_totals
SELECT slot_id, day, 0, sum(decisions), 0, 0, 0, 0 FROM (
    SELECT slot_id, day, decisions FROM stored_pages WHERE size = 0
    UNION ALL
    SELECT slot_id, {day}, sum(decisions) FROM (
        SELECT slot_id, value AS decisions FROM counters WHERE "key" = {decisions_key}
        UNION ALL SELECT slot_id, -value FROM counters WHERE "key" = {voided_key}
        UNION ALL SELECT slot_id, -decisions FROM daily_totals
        UNION ALL SELECT slot_id, -decisions FROM stored_pages WHERE size = 0
    ) AS terms JOIN (SELECT id AS slot_id, created_at AS served_at FROM slots) AS creations
        USING (slot_id)
    GROUP BY 1, 2
) AS empty_pages GROUP BY 1, 2 HAVING sum(decisions) > 0;
DROP TABLE stored_clicks; DROP TABLE stored_pages; DROP TABLE pruned_revisions
"""

COUNTER_KEYS = {"decisions_key": 4 << 46, "voided_key": (4 << 46) + 3}
DIALECT_TERMS = {
    "sqlite": {
        "bytes": "BLOB",
        "real": "DOUBLE",
        "row_key": "INTEGER",
        "clustered": "WITHOUT ROWID",
        "day": "date(served_at / 1000, 'unixepoch')",
        "size": "json_array_length(coalesce(shown, ads))",
        "page_elements": "json_each(coalesce(shown, ads)) AS page",
        "click_elements": "json_each(clicked) AS click",
        "position": "page.key + 1",
        "settings": "settings",
    },
    "postgresql": {
        "bytes": "BYTEA",
        "real": "FLOAT8",
        "row_key": "BIGINT",
        "clustered": "",
        "day": "DATE '1970-01-01' + CAST(served_at / 86400000 AS INTEGER)",
        "size": "json_array_length(CAST(coalesce(shown, ads) AS json))",
        "page_elements": "json_array_elements_text(CAST(coalesce(shown, ads) AS json)) "
        "WITH ORDINALITY AS page",
        "click_elements": "json_array_elements_text(CAST(clicked AS json)) AS click",
        "position": "page.ordinality",
        "settings": "CAST(settings AS json)",
    },
}


def upgrade() -> None:
    terms = DIALECT_TERMS[op.get_bind().dialect.name] | COUNTER_KEYS
    for column in DECISION_COLUMNS.format(**terms).split(","):
        op.execute(f"ALTER TABLE decisions ADD COLUMN {column}")
    for script in (SCHEMA, SEQUENCES, SAMPLE_INDICES, STORED_HISTORY, SUMS, EMPTY_PAGES):
        for statement in script.format(**terms, totals=TOTALS.format(**terms)).split(";"):
            op.execute(statement)
