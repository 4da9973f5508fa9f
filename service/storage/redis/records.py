"""The MessagePack encoding of a decision, in `d:ID` keys and in stream entries."""

import msgspec

from policy_core.domain.request import Context, Request
from service.domain.decision import Decision, ExperimentGroup


class RedisDecisionRecord(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A positional array. Append new fields with defaults; never reorder or remove one.

    Missing trailing fields take their defaults, and unknown ones are ignored. lua/commit.lua reads
    `shown`, `clicked` and `version` by index, and cannot decode MessagePack's bin and ext types.
    """

    id: int
    slot_id: int
    served_at: int
    expires_at: int
    revision: int
    policy: str
    phase: str | None
    ads: tuple[int, ...]
    page_class: int
    propensity: float
    marginals: tuple[float, ...]
    holdout: bool
    min_size: int
    max_size: int
    candidates: tuple[int, ...] | None
    exclude: tuple[int, ...]
    shown: tuple[int, ...] | None
    clicked: tuple[int, ...] | None
    delays: tuple[int, ...]
    # The records of release 0.1.0 end here.
    version: int = 0
    values: tuple[float, ...] | None = None
    holdout_share: float = 0.0
    cost_per_ad: float = 0.0
    context: Context = ()
    bids: tuple[float | None, ...] | None = None
    predicted_ctrs: tuple[float | None, ...] | None = None
    pinned: tuple[int, ...] = ()
    request_id: str | None = None
    experiment_group: ExperimentGroup | None = None
    treatment_share: float | None = None
    differs_from_baseline: bool | None = None
    unit_hash: int | None = None


encode_msgpack = msgspec.msgpack.Encoder().encode
_decode_records = msgspec.msgpack.Decoder(list[RedisDecisionRecord]).decode


def encode_decision(decision: Decision) -> bytes:
    """Encode `decision` as one record."""
    request = decision.request
    record = RedisDecisionRecord(
        decision.id,
        decision.slot_id,
        decision.served_at,
        decision.expires_at,
        decision.revision,
        decision.policy,
        decision.phase,
        decision.ads,
        decision.page_class,
        decision.propensity,
        decision.marginals,
        decision.holdout,
        request.min_size,
        request.max_size,
        request.candidates,
        request.exclude,
        decision.shown,
        decision.clicked,
        decision.delays,
        decision.version,
        decision.values,
        decision.holdout_share,
        decision.cost_per_ad,
        request.context,
        request.values,
        request.predicted_ctrs,
        request.pinned,
        decision.request_id,
        decision.experiment_group,
        decision.treatment_share,
        decision.differs_from_baseline,
        decision.unit_hash,
    )
    return encode_msgpack(record)


def decode_decisions(encoded_array: bytes) -> list[Decision]:
    """Decode a MessagePack array of records."""
    return [
        Decision(
            record.id,
            record.slot_id,
            record.served_at,
            record.expires_at,
            record.revision,
            record.policy,
            record.phase,
            record.ads,
            record.page_class,
            record.propensity,
            record.marginals,
            record.holdout,
            Request(
                record.min_size,
                record.max_size,
                record.candidates,
                record.exclude,
                record.context,
                record.bids,
                record.predicted_ctrs,
                record.pinned,
            ),
            record.shown,
            record.clicked,
            record.delays,
            record.values,
            record.cost_per_ad,
            record.holdout_share,
            record.experiment_group,
            record.treatment_share,
            record.unit_hash,
            record.differs_from_baseline,
            record.request_id,
        )
        for record in _decode_records(encoded_array)
    ]
