"""Imported logs. They are stored apart from the live counts, and only policies read them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from policy_core.domain.cells import Cells, Stratum
from policy_core.domain.counts import Counts
from policy_core.domain.observations import Observations
from policy_core.planning.state import decode_state, encode_state
from service.storage.sql.database import Database
from service.storage.sql.observation_codec import encode_observations
from service.storage.sql.schema import imports

_IMPORT_LOCK = "imports"


class ImportSummary(NamedTuple):
    fingerprint: str
    source: str
    imported_at: int  # Unix milliseconds
    decisions: int
    impressions: int
    clicks: int


class ImportRepository:
    """All methods block. Cell keys hold ad numbers, as those of the counters do."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_import(
        self,
        slot_id: int,
        fingerprint: str,
        source: str,
        counts: Counts,
        observations: Observations | None,
        now_ms: int,
    ) -> bool:
        """Store a log atomically. Return False if the slot already has this `fingerprint`."""
        totals = counts.round_count, round(counts.impressions.sum()), round(counts.clicks.sum())
        bodies = _encode_counts(counts), encode_observations(observations) if observations else None
        row = slot_id, fingerprint, source, now_ms, *totals, *bodies
        query = select(imports.c.slot_id).where(_build_key_filter(slot_id, fingerprint))
        with self._database.open_transaction(_IMPORT_LOCK) as connection:
            if connection.execute(query).first():
                return False
            connection.execute(insert(imports).values(row))
            return True

    def list_imports(self, slot_id: int) -> list[ImportSummary]:
        """Return the slot's imports, oldest first."""
        query = select(*imports.c[ImportSummary._fields]).where(imports.c.slot_id == slot_id)
        with self._database.open_connection() as connection:
            rows = connection.execute(query.order_by(imports.c.imported_at, imports.c.fingerprint))
            return list(map(ImportSummary._make, rows))

    def remove_import(self, slot_id: int, fingerprint: str) -> bool:
        """Return False if the slot has no import with this `fingerprint`."""
        statement = delete(imports).where(_build_key_filter(slot_id, fingerprint))
        with self._database.open_transaction(_IMPORT_LOCK) as connection:
            return connection.execute(statement).rowcount == 1


def load_import_bodies(connection: Connection, slot_id: int) -> tuple[list[bytes], list[bytes]]:
    """Return the encoded counts, and the encoded observations, of the slot's imports."""
    query = select(imports.c.counts, imports.c.observations).where(imports.c.slot_id == slot_id)
    rows = connection.execute(query).all()
    return [row.counts for row in rows], [row.observations for row in rows if row.observations]


def sum_encoded_counts(bodies: Sequence[bytes]) -> Counts:
    """Requires at least one body."""
    parts = list(map(decode_state, bodies))
    all_keys = np.concatenate([part["cell_keys"] for part in parts])
    keys, indices = np.unique(all_keys, return_inverse=True)
    amounts = np.concatenate([part["amounts"] for part in parts])  # [rows, 2]
    sums: NDArray[Any] = np.zeros((len(keys), 2), dtype=amounts.dtype)
    np.add.at(sums, indices, amounts)
    decisions: Counter[Stratum] = Counter()
    for part in parts:
        decisions.update({Stratum.from_key(key): count for key, count in part["decisions"]})
    delays = np.sum([part["delays"] for part in parts], axis=0)
    return Counts(Cells(keys), sums[:, 0].copy(), sums[:, 1].copy(), dict(decisions), delays)


def _encode_counts(counts: Counts) -> bytes:
    return encode_state(
        {
            "cell_keys": counts.cells.keys,
            "amounts": np.column_stack([counts.impressions, counts.clicks]),
            "decisions": [(stratum.key, count) for stratum, count in counts.decisions.items()],
            "delays": counts.delays,
        }
    )


def _build_key_filter(slot_id: int, fingerprint: str) -> ColumnElement[bool]:
    return (imports.c.slot_id == slot_id) & (imports.c.fingerprint == fingerprint)
