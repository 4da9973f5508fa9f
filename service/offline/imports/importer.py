"""Importing, listing and removing the logs of one slot."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from policy_core.domain.cells import (
    CONTROL_GROUP,
    IMPORTED_OBSERVATIONAL_GROUP,
    IMPORTED_RANDOMIZED_GROUP,
)
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.randomization import require_randomized_log, weight_rows_by_propensity
from policy_core.evaluation.training_data import (
    assign_missing_positions,
    build_counts,
    build_log_observations,
)
from service.domain.errors import UserError
from service.domain.slot import Slot
from service.offline.imports.conversion import compute_fingerprint, convert_to_slot
from service.offline.ingest.fields import MODEL_FEATURE_FIELDS
from service.offline.ingest.loader import LoadedLog
from service.offline.log_source import LogSource
from service.offline.workspace import open_workspace
from service.storage.sql.database import Database
from service.storage.sql.imports import ImportRepository, ImportSummary
from service.storage.sql.slots import find_slot_id, load_slot
from service.storage.sql.url import resolve_database_url


class ImportResult(NamedTuple):
    summary: ImportSummary
    is_new: bool
    """If False, the slot already had this data, and `summary` describes the earlier import."""
    is_randomized: bool
    notes: list[str]


@dataclass(frozen=True)
class SlotImporter:
    repository: ImportRepository
    slot: Slot

    def import_log(self, source: LogSource) -> ImportResult:
        features = self.slot.catalog.context_features
        if undeclared := source.read_options.context.keys() - set(features):
            raise UserError(
                f"slot {self.slot.name!r} has no context feature {min(undeclared)!r}. Its "
                f"context_features are {list(features)}; --context also takes FEATURE=COLUMN"
            )
        source = source.with_read_options(
            optional_context=features, feature_fields=MODEL_FEATURE_FIELDS
        )
        with open_workspace() as workspace:
            loaded_log = source.load_log(workspace, "shown", is_revenue=False)
        try:
            loaded_log.log.require_unclicked_pages()
        except EstimationError as error:
            raise UserError(str(error)) from None
        log, objection = _classify_evidence(source, loaded_log)
        log, skipped_notes = convert_to_slot(log, self.slot)
        notes = [*loaded_log.notes, *skipped_notes]
        if objection:
            notes.append(f"The evidence is observational: {objection}.")
        if missing := [name for name in features if name not in log.catalog.context_features]:
            notes.append(f"The log has no column for {missing}; see --context FEATURE=COLUMN.")
        fingerprint, now_ms = compute_fingerprint(loaded_log.log), source.clock.get_time_ms()
        observations = build_log_observations(log, np.random.default_rng(0))
        # The rows keep a serving time of 0, so the model expects no more clicks on them.
        observations = observations and replace(observations, time=now_ms / 1000)
        is_new = self.repository.add_import(
            self.slot.id,
            fingerprint,
            loaded_log.source_name,
            build_counts(log),
            observations,
            now_ms,
        )
        summary = next(item for item in self.list_imports() if item.fingerprint == fingerprint)
        return ImportResult(summary, is_new, objection is None, notes)

    def list_imports(self) -> list[ImportSummary]:
        return self.repository.list_imports(self.slot.id)

    def remove_import(self, fingerprint: str) -> None:
        if not self.repository.remove_import(self.slot.id, fingerprint):
            raise UserError(f"slot {self.slot.name!r} has no import {fingerprint!r}; see --list")


@contextmanager
def open_importer(
    slot_name: str, data_dir: Path, database_url: str | None
) -> Iterator[SlotImporter]:
    with closing(Database.open_existing(resolve_database_url(database_url, data_dir))) as database:
        with database.open_connection() as connection:
            database.begin_snapshot(connection)
            slot_id = find_slot_id(connection, slot_name)
            slot = None if slot_id is None else load_slot(connection, slot_id)
        if slot is None:
            raise UserError(f"there is no slot {slot_name!r}: define it with PUT /slots/NAME first")
        yield SlotImporter(ImportRepository(database), slot)


def _classify_evidence(
    source: LogSource, loaded_log: LoadedLog
) -> tuple[AggregatedLog, str | None]:
    """Return the log in its imported groups, and the reason that it is observational, if any."""
    log, objection = loaded_log.log, None
    if not loaded_log.is_randomized:
        objection = "the log has no propensities"
    else:
        try:
            with open_workspace() as workspace:
                # The check reads no feature field of an export, and each one adds requests.
                checked_source = source.with_read_options(feature_fields=())
                weighted_log = checked_source.load_log(workspace, "cell", is_revenue=False).log
            require_randomized_log(weighted_log)
            if not loaded_log.is_export:  # an export has all that its propensities depend on
                log = weight_rows_by_propensity(weighted_log)
        except (EstimationError, UserError) as error:
            objection = str(error).rstrip(".")
    is_observational = np.full(len(log.requests), objection is not None)
    if log.request_groups is not None:
        is_observational |= log.request_groups == CONTROL_GROUP
    groups = np.where(is_observational, IMPORTED_OBSERVATIONAL_GROUP, IMPORTED_RANDOMIZED_GROUP)
    return assign_missing_positions(replace(log, request_groups=groups)), objection
