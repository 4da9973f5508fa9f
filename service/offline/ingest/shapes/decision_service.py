"""Vowpal Wabbit's and Azure Personalizer's JSON events, with several slots (CCB) or with one.

An outcome's `_a` lists the indices of the slot's actions, the chosen one first. `_p` has their
probabilities given the earlier slots, so their product is the page's propensity.
"""

from service.offline.ingest.tables import InputTable, MappedTable
from service.offline.workspace import Workspace

_OUTCOME_TYPE = """'[{"_label_cost": "DOUBLE", "_a": ["INTEGER"], "_p": ["DOUBLE"]}]'"""
_SINGLE_OUTCOME = """[{
    _label_cost: _label_cost::DOUBLE, _a: a::INTEGER[], _p: p::DOUBLE[]}]"""
_ACTION_IDS = """[
    coalesce(x ->> '_tag', x ->> '$.i.id', x ->> 'id', x::VARCHAR)
    FOR x IN json_extract(format_value(c), '$._multi[*]')]"""
_FIELDS = {
    "ad": "[action_ids[x._a[1] + 1] FOR x IN outcomes]",
    "click": "[0 - x._label_cost FOR x IN outcomes]",
    "page_propensity": "list_product([x._p[1] FOR x IN outcomes])",
    "candidates": "action_ids",
}
_HAS_KNOWN_MARGINALS = """len(outcomes) = 1 OR list_bool_and([
    len(outcomes[i]._p) = len(action_ids) - i + 1
    AND list_max(outcomes[i]._p) - list_min(outcomes[i]._p) < 1e-6
    FOR i IN generate_series(1, len(outcomes))])"""


def is_event_log(table: InputTable) -> bool:
    columns = set(table.columns)
    return columns >= {"c", "_outcomes"} or columns >= {"c", "_label_cost", "a", "p"}


def convert_events(workspace: Workspace, table: InputTable) -> MappedTable:
    """Return one page per row. It has `propensity` if every event has one slot or is uniform."""
    outcomes = _SINGLE_OUTCOME
    if "_outcomes" in table.columns:
        outcomes = f"from_json(format_value(_outcomes), {_OUTCOME_TYPE})"
    table = table.add_columns({"outcomes": outcomes, "action_ids": _ACTION_IDS})
    table = table.filter_rows("c IS NOT NULL")  # a reward without an event has no context
    [(has_marginals,)] = workspace.fetch_rows(
        f"SELECT bool_and({_HAS_KNOWN_MARGINALS}) FROM {table.query}"
    )
    marginal = {"propensity": "outcomes[1]._p[1]"} if has_marginals else {}
    return MappedTable(table, {}).derive_fields(_FIELDS | marginal)
