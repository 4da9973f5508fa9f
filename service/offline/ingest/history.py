"""A slot's decisions in SQL as a table of impressions, for `export` and `--slot`.

The decisions are staged as Parquet files, and DuckDB unnests them into one row per impression.
"""

from typing import NamedTuple

import msgspec

from service.domain.decision_ids import DecisionIdSigner
from service.offline.ingest.slot_history import (
    FORMAT_VERSION,
    AdChange,
    RevisionSettings,
    SlotHistory,
)
from service.offline.ingest.staging import DecisionStager
from service.offline.ingest.tables import InputTable, fetch_column_names
from service.offline.sql_text import quote_literal, quote_string_list
from service.offline.workspace import Workspace
from service.storage.sql.database import Database
from service.storage.sql.export_queries import DecisionFilter, SlotRevisions, open_slot_export

# The names, types and order of these columns are the export format.
# page_position is 1-based; an empty page has one row, with page_position 0.
_IMPRESSIONS_QUERY = """(
SELECT decision_id, epoch_ms(served_at) AS served_at_utc, policy, phase, holdout,
    len(ads) > 0 AND len(shown_ads) = 0 AS voided,
    getvariable('class_names')[page_class] AS layout,
    len(ads) AS size,
    nullif(page_position, 0) AS position,
    getvariable('ad_names')[ad_number + 1] AS ad,
    ad_values[page_position] AS "value",
    coalesce(ad_number IN clicked AND ad_number IN shown_ads, false)::INTEGER AS click,
    coalesce(marginals[page_position], page_propensity) AS propensity,
    page_propensity,
    len(shown_ads) AS shown_size,
    list_position(shown_ads, ad_number) AS shown_position,
    delays[list_position(clicked, ad_number)] AS click_delay_ms,
    revision, min_size, max_size,
    candidate_names AS candidates,
    excluded_names AS "exclude",
    CASE WHEN is_first AND page_position <= 1 THEN getvariable('slot_history') END AS slot_history,
    context, bids, predicted_ctrs, pinned_names AS pinned,
    experiment_group, treatment_share, request_id
FROM (
    SELECT *, ads[page_position] AS ad_number FROM (
        SELECT *, unnest(generate_series(least(len(ads), 1), len(ads))) AS page_position FROM (
            SELECT *, coalesce(shown, ads) AS shown_ads,
                encode_ad_names(candidates) AS candidate_names,
                nullif(encode_ad_names("exclude"), '[]') AS excluded_names,
                encode_ad_names(pinned) AS pinned_names
            FROM read_parquet([{paths}], hive_partitioning = false)))))"""


class StagedHistory(NamedTuple):
    table: InputTable
    closed_decision_count: int
    open_decision_count: int


def stage_history(
    workspace: Workspace, database: Database, slot_name: str, selection: DecisionFilter
) -> StagedHistory:
    """Stage the closed decisions of `selection`, in order of expiry."""
    on_progress = workspace.start_step(f"reading the history of slot {slot_name!r}")
    with open_slot_export(database, slot_name, selection) as reader:
        expected_count, open_count = reader.count_closed_decisions(), reader.count_open_decisions()
        revisions = reader.load_revisions()
        history = _build_slot_history(slot_name, open_count, revisions)
        signer = DecisionIdSigner(reader.load_signing_secret())
        stager = DecisionStager(workspace, revisions, reader.slot_id, signer)
        with reader.stream_closed_decisions() as batches:
            for rows in batches:
                stager.add_rows(rows)
                on_progress(stager.decision_count / max(expected_count, stager.decision_count))
    table = _build_impression_table(workspace, stager.finalize_files(), history, revisions.ad_names)
    return StagedHistory(table, stager.decision_count, open_count)


def _build_impression_table(
    workspace: Workspace, parquet_paths: list[str], history: SlotHistory, ad_names: dict[int, str]
) -> InputTable:
    names_by_number = [ad_names.get(number, "") for number in range(max(ad_names, default=0) + 1)]
    workspace.connection.execute(f"""
        SET VARIABLE ad_names = {quote_string_list(names_by_number)};
        SET VARIABLE class_names = {quote_string_list(history.class_names)};
        SET VARIABLE slot_history = {quote_literal(msgspec.json.encode(history).decode())};
        CREATE MACRO encode_ad_names(ad_numbers) AS
            to_json(list_select(getvariable('ad_names'), [i + 1 FOR i IN ad_numbers]))::VARCHAR""")
    query = _IMPRESSIONS_QUERY.format(paths=", ".join(map(quote_literal, parquet_paths)))
    return InputTable(f"slot {history.slot_name!r}", query, fetch_column_names(workspace, query))


def _build_slot_history(
    slot_name: str, open_decision_count: int, revisions: SlotRevisions
) -> SlotHistory:
    ad_indices = {
        name: index for index, name in enumerate(dict.fromkeys(revisions.ad_names.values()))
    }
    return SlotHistory(
        FORMAT_VERSION,
        slot_name,
        open_decision_count,
        ad_names=list(ad_indices),
        class_names=list(revisions.page_classes),
        revision_settings=[
            _parse_settings(revision, settings_json, ad_indices, revisions.page_classes)
            for revision, settings_json in revisions.settings
        ],
        ad_changes=[
            AdChange(revision, ad_indices[revisions.ad_names[ad]], value, status == "active", group)
            for revision, ad, value, status, group in revisions.ad_changes
        ],
    )


def _parse_settings(
    revision: int, settings_json: str, ad_indices: dict[str, int], page_classes: dict[str, int]
) -> RevisionSettings:
    settings = msgspec.json.decode(settings_json)
    layouts = settings["layouts"] and [
        (
            tuple(ad_indices[name] for name in layout["ads"]),
            page_classes[layout["class"]],
        )
        for layout in settings["layouts"]
    ]
    return msgspec.convert(settings | {"revision": revision, "layouts": layouts}, RevisionSettings)
