"""Parsing of `--target`: uniform, a policy name, a page or ranking, or a probability table."""

import csv
import re
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from policy_core.actions import get_action_space
from policy_core.domain.catalog import NO_LAYOUT_CLASS
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.targets import (
    TabularPolicy,
    Target,
    build_fixed_page_target,
    build_uniform_distribution,
)
from policy_core.numeric.arrays import Ints
from policy_core.planning.policy import Policy
from service.domain.errors import UserError
from service.offline.ingest.columns import FORMULA_PREFIX_PATTERN
from service.offline.ingest.tables import DataFrame
from service.offline.targets.table import TargetCell, load_target_cells, validate_target_cells
from service.offline.workspace import Workspace
lazy from policy_core.policies import POLICIES

type TargetSource = str | PathLike[str] | list[str] | tuple[str, ...] | DataFrame
"""A value of `--target`, the ad ids of a page or ranking, or a table of probabilities."""

PAGE_PREFIX = "page:"
MAX_UNKNOWN_AD_SHARE = 0.05
"""The largest share of a table's probability mass on ads that are not in the log."""


class TargetSpec(NamedTuple):
    """A target with unresolved ad ids. It is parsed before the log, so that errors fail fast."""

    description: str
    policy: Policy[Any] | None = None
    cells: list[TargetCell] | None = None
    top_count: int | None = None
    """The k of a ranking; by default, the largest size that each request allows."""

    def resolve_target(self, log: AggregatedLog) -> Target | Policy[Any]:
        """Resolve the ad ids. Raise `EstimationError` if the target does not overlap `log`."""
        if self.cells is None:
            return self.policy or build_uniform_distribution
        ad_ids, sizes, positions, probabilities = zip(*self.cells, strict=True)
        table = TabularPolicy(
            ad=_resolve_ad_indices(ad_ids, log),
            size=np.array(sizes),
            position=np.array(positions) - 1,
            probability=np.array(probabilities),
        )
        has_layouts = get_action_space(log.catalog).has_layouts
        if table.probability.min() == 1:
            ranking = tuple(table.ad[table.position.argsort()].tolist())
            size = min(len(ranking), self.top_count or log.catalog.max_size)
            top_page = table._replace(
                size=np.full(len(ranking), size), probability=1.0 * (table.position < size)
            )
            _require_overlap(top_page, ad_ids, log)
            if has_layouts:
                return _build_layout_target(ranking[: self.top_count], log)
            return build_fixed_page_target(ranking, NO_LAYOUT_CLASS, size)
        _require_overlap(table, ad_ids, log)
        if has_layouts:
            raise EstimationError(
                "the slot serves layouts, which a probability table cannot express: specify a page"
            )
        return table.build_distribution


def parse_target(
    workspace: Workspace, target: TargetSource, ad_column: str | None, top_count: int | None
) -> TargetSpec:
    """Parse `--target` and `--top`. `ad_column` is the log's ad column, if overridden."""
    spec = _parse_source(workspace, target, ad_column)
    if top_count is None:
        return spec
    if top_count < 1 or not spec.cells or any(cell.probability < 1 for cell in spec.cells):
        raise UserError(f"--top takes a positive count, and a ranking such as {PAGE_PREFIX}a,b,c")
    description = f"the top {top_count} eligible ads of {spec.description}"
    return spec._replace(description=description, top_count=top_count)


def _parse_source(workspace: Workspace, target: TargetSource, ad_column: str | None) -> TargetSpec:
    if isinstance(target, str) and target.startswith(PAGE_PREFIX):
        target = next(csv.reader([target.removeprefix(PAGE_PREFIX)]), [])
    if isinstance(target, list | tuple):
        cells = [
            TargetCell(str(ad_id), len(target), position, 1.0)
            for position, ad_id in enumerate(target, start=1)
        ]
        validate_target_cells(cells, "the page")
        return TargetSpec(f"the page {', '.join(map(str, target))}", cells=cells)
    if not isinstance(target, str | PathLike):
        return TargetSpec("the given table", cells=load_target_cells(workspace, target, ad_column))
    argument = str(target)
    if argument == "uniform":
        return TargetSpec("a uniform size, then uniform ads")
    if (path := Path(argument)).is_file():
        cells = load_target_cells(workspace, path, ad_column)
        return TargetSpec(f"the table in {path.name}", cells=cells)
    if argument not in POLICIES:
        raise UserError(
            f"--target {argument!r} is not a file, a page such as {PAGE_PREFIX}a,b, "
            f"or one of the policies {', '.join(POLICIES)}"
        )
    return TargetSpec(f"{argument}, trained on half of the log", POLICIES[argument])


def _resolve_ad_indices(ad_ids: tuple[str, ...], log: AggregatedLog) -> Ints:
    """Match each id exactly, else after normalization. An unknown id gets index `ad_count`."""
    index_by_id = {log.ad_names[index]: index for index in log.catalog.active_ads.tolist()}
    index_by_normalized_id = {_normalize_id(ad_id): index for ad_id, index in index_by_id.items()}
    unknown_index = log.catalog.ad_count
    return np.array(
        [
            index_by_id.get(ad_id, index_by_normalized_id.get(_normalize_id(ad_id), unknown_index))
            for ad_id in ad_ids
        ]
    )


def _normalize_id(ad_id: str) -> str:
    """Strip whitespace, apply Unicode NFC, and remove an export's formula escape."""
    return re.sub(f"^'({FORMULA_PREFIX_PATTERN})", r"\1", normalize("NFC", ad_id.strip()))


def _require_overlap(table: TabularPolicy, ad_ids: tuple[str, ...], log: AggregatedLog) -> None:
    catalog = log.catalog
    is_unknown = table.ad == catalog.ad_count  # [cells]
    if table.probability @ is_unknown > MAX_UNKNOWN_AD_SHARE * table.probability.sum():
        ad_id = ad_ids[int((table.probability * is_unknown).argmax())]
        raise EstimationError(f"no overlap: the target shows ad {ad_id!r}, which is not in the log")
    logged_sizes = range(catalog.min_size, catalog.max_size + 1)
    if missing_sizes := set(table.size.tolist()).difference(logged_sizes):
        size_range = " to ".join(map(str, sorted({catalog.min_size, catalog.max_size})))
        raise EstimationError(
            f"no overlap: the target has pages of size {min(missing_sizes)}, "
            f"and the log has pages of size {size_range}"
        )


def _build_layout_target(ads: tuple[int, ...], log: AggregatedLog) -> Target:
    for layout in log.catalog.layouts or ():
        if layout.ads == ads:
            return build_fixed_page_target(layout.ads, layout.page_class)
    raise EstimationError("no overlap: the page matches none of the slot's layouts")
