"""Conversion between a `Decision` and a row of the `decisions` table."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from policy_core.domain.request import Request
from service.domain.decision import Decision
from service.storage.sql.bulk import ColumnValues, encode_json_column

_decode_integers = msgspec.json.Decoder(tuple[int, ...]).decode
_decode_floats = msgspec.json.Decoder(tuple[float, ...]).decode
_decode_optional_floats = msgspec.json.Decoder(tuple[float | None, ...]).decode
_decode_context = msgspec.json.Decoder(dict[str, str | None]).decode

_COLUMNS_BY_FIELD = {"page_class": "cls", "values": "ad_values"}
_JSON_COLUMNS = frozenset(
    {"ads", "marginals", "shown", "clicked", "delays", "ad_values"}
    | {"candidates", "exclude", "context", "bids", "predicted_ctrs", "pinned"}
)


def encode_columns(fields: Mapping[str, Sequence[Any]]) -> ColumnValues:
    """Convert `fields`, from `transpose_decisions`, omitting the columns of only nulls."""
    columns = {_COLUMNS_BY_FIELD.get(name, name): values for name, values in fields.items()}
    contexts, pinned = columns.pop("context"), columns.pop("pinned")
    if any(contexts):
        columns["context"] = [dict(context) if context else None for context in contexts]
    if any(pinned):
        columns["pinned"] = [ads or None for ads in pinned]
    return {
        name: encode_json_column(values) if name in _JSON_COLUMNS else values
        for name, values in columns.items()
        if values[0] is not None or values.count(None) < len(values)
    }


def decode_row(row: Sequence[Any]) -> Decision:
    """Convert the values of all columns, in table order."""
    decision_id, slot_id, served_at, expires_at, revision, policy, phase = row[:7]
    ads, page_class, propensity, marginals, holdout = row[7:12]
    min_size, max_size, candidates, exclude, shown, clicked, delays = row[12:19]
    context, bids, predicted_ctrs, pinned, values, cost_per_ad, holdout_share = row[19:26]
    experiment_group, treatment_share, unit_hash, differs_from_baseline, request_id = row[26:31]
    request = Request(
        min_size,
        max_size,
        candidates and _decode_integers(candidates),
        _decode_integers(exclude),
        tuple(_decode_context(context).items()) if context else (),
        bids and _decode_optional_floats(bids),
        predicted_ctrs and _decode_optional_floats(predicted_ctrs),
        _decode_integers(pinned) if pinned else (),
    )
    return Decision(
        decision_id,
        slot_id,
        served_at,
        expires_at,
        revision,
        policy,
        phase,
        _decode_integers(ads),
        page_class,
        propensity,
        _decode_floats(marginals),
        bool(holdout),
        request,
        shown and _decode_integers(shown),
        clicked and _decode_integers(clicked),
        _decode_integers(delays),
        values and _decode_floats(values),
        cost_per_ad or 0.0,
        holdout_share or 0.0,
        experiment_group,
        treatment_share,
        unit_hash,
        None if differs_from_baseline is None else bool(differs_from_baseline),
        request_id,
    )
