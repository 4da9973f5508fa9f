"""Staging of SQL decision rows as Parquet files in the workspace."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from service.domain.decision_ids import DecisionIdSigner
from service.offline.sql_text import quote_literal
from service.offline.workspace import Workspace
from service.storage.sql.export_queries import SlotRevisions

DECISIONS_PER_FILE = 200_000

_COLUMN_TYPES = {
    **{"decision_id": "VARCHAR", "ad_values": "DOUBLE[]", "is_first": "BOOLEAN"},
    **dict.fromkeys(("served_at", "revision"), "BIGINT"),
    **dict.fromkeys(("page_class", "min_size", "max_size"), "INTEGER"),
    **dict.fromkeys(("ads", "candidates", "exclude", "shown", "clicked"), "INTEGER[]"),
    **dict.fromkeys(("policy", "phase"), "VARCHAR"),
    **{"page_propensity": "DOUBLE", "marginals": "DOUBLE[]"},
    **{"holdout": "BOOLEAN", "delays": "BIGINT[]"},
    **dict.fromkeys(("context", "bids", "predicted_ctrs"), "VARCHAR"),
    **{"pinned": "INTEGER[]", "experiment_group": "VARCHAR"},
    **{"treatment_share": "DOUBLE", "request_id": "VARCHAR"},
}
_StagedDecision = msgspec.defstruct("_StagedDecision", list(_COLUMN_TYPES), gc=False)


class DecisionStager:
    """Buffers decisions as JSON Lines, and converts each full buffer to a Parquet file.

    JSON Lines is the fastest format to write from Python; Parquet is a tenth of its size.
    """

    def __init__(
        self, workspace: Workspace, revisions: SlotRevisions, slot_id: int, signer: DecisionIdSigner
    ) -> None:
        self.decision_count = 0
        self._workspace = workspace
        self._slot_id = slot_id
        self._signer = signer
        self._get_ad_values = _build_ad_value_lookup(revisions)
        self._encoder = msgspec.json.Encoder()
        self._buffer_path = workspace.directory / "decisions.jsonl"
        self._buffer_path.touch()
        self._buffered_count = 0
        self._parquet_paths: list[str] = []

    def add_rows(self, rows: Sequence[Sequence[Any]]) -> None:
        """Stage one batch from `SlotExportReader.stream_closed_decisions`."""
        decisions = [
            self._convert_row(row, index == 0)
            for index, row in enumerate(rows, self.decision_count)
        ]
        with self._buffer_path.open("ab") as file:
            file.write(self._encoder.encode_lines(decisions))
        self.decision_count += len(rows)
        self._buffered_count += len(rows)
        if self._buffered_count >= DECISIONS_PER_FILE:
            self._flush_buffer()

    def finalize_files(self) -> list[str]:
        """Flush the buffer and return the Parquet paths in order. There is at least one."""
        self._flush_buffer()
        return self._parquet_paths

    def _convert_row(self, row: Sequence[Any], is_first: bool) -> msgspec.Struct:
        decision_id, expires_at, served_at, revision, page_class, min_size, max_size, ads = row[:8]
        policy, phase, propensity, marginals, holdout, delays = row[12:18]
        pinned, ad_values = row[21:23]
        return _StagedDecision(
            self._signer.sign_id(decision_id, self._slot_id, expires_at),
            msgspec.Raw(ad_values) if ad_values else self._get_ad_values(ads, revision),
            *(is_first, served_at, revision, page_class, min_size, max_size, msgspec.Raw(ads)),
            # candidates, exclude, shown and clicked: JSON text or NULL
            *[text and msgspec.Raw(text) for text in row[8:12]],
            *(policy, phase, propensity, msgspec.Raw(marginals), holdout, msgspec.Raw(delays)),
            *(*row[18:21], pinned and msgspec.Raw(pinned), *row[23:]),
        )

    def _flush_buffer(self) -> None:
        path = str(self._workspace.directory / f"decisions-{len(self._parquet_paths)}.parquet")
        source = f"read_ndjson({quote_literal(str(self._buffer_path))}, columns = {_COLUMN_TYPES})"
        self._workspace.connection.execute(
            f"COPY (FROM {source}) TO {quote_literal(path)} (ROW_GROUP_SIZE 16384)"
        )
        self._buffer_path.write_bytes(b"")
        self._buffered_count = 0
        self._parquet_paths.append(path)


def _build_ad_value_lookup(revisions: SlotRevisions) -> Callable[[str, int], list[float]]:
    """Return a function from a JSON list of ad numbers and a revision to those ads' values."""
    revisions_by_ad, values_by_ad = defaultdict(list), defaultdict(list)
    for revision, ad_number, value, _, _ in revisions.ad_changes:
        revisions_by_ad[ad_number].append(revision)
        values_by_ad[ad_number].append(value)

    @lru_cache(maxsize=65_536)
    def get_ad_values(ads_json: str, revision: int) -> list[float]:
        return [
            values_by_ad[ad_number][bisect_right(revisions_by_ad[ad_number], revision) - 1]
            for ad_number in msgspec.json.decode(ads_json)
        ]

    return get_ad_values
