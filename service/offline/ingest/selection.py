"""Detection of a log that keeps only the pages with a click."""

import numpy as np

from policy_core.evaluation.dataset import AggregatedLog
from service.offline.ingest.impressions import ImpressionTable
from service.offline.workspace import Workspace

MIN_DECISION_COUNT = 20
MIN_CLICKED_SHARE = 0.98
"""Below 1, because a sample of such a log may cut some pages."""


def has_only_clicked_pages(
    workspace: Workspace, impressions: ImpressionTable, log: AggregatedLog
) -> bool:
    """Count the clicked pages by `decision_id`; without it, require one click per page."""
    decision_count = log.decision_count
    if impressions.is_export or decision_count < MIN_DECISION_COUNT:
        return False
    if log.click_count < MIN_CLICKED_SHARE * decision_count:
        return False
    if not log.has_decision_ids:
        rows = log.rows
        clicks = np.bincount(rows.size, rows.row_count * rows.click.sum(axis=1))
        decisions = np.bincount(rows.size, rows.decision_count)
        is_one_per_page = np.allclose(clicks, decisions, rtol=1 - MIN_CLICKED_SHARE)
        return is_one_per_page or log.click_count == log.impression_count
    [(clicked_share,)] = workspace.fetch_rows(f"""
        SELECT avg(has_click::INTEGER) FROM (
            SELECT bool_or(parse_boolean(click)) AS has_click FROM {impressions.row_query}
            WHERE decision_id IS NOT NULL GROUP BY decision_id)""")
    return bool(clicked_share >= MIN_CLICKED_SHARE)
