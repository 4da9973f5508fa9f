"""Random decision histories, and their expected sums by direct enumeration."""

from collections import defaultdict
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from policy_core.domain.request import Request
from service.domain.decision import FeedbackEvent, apply_feedback
from service.domain.outcomes import DAY_MS
from service.storage.sql.decisions import WRITE_LOCK, upsert_decisions
from tests.service.storage.builders import build_decision

ADS = (0, 1, 2, 2**20 + 3)
CONTEXTS = [
    (("device", device), ("country", country))
    for device in ("mobile", "desktop", None)
    for country in ("DE", "l'été")
]


def build_valued_decision(slot, served_at, decision_id, ads=(1,), **fields):
    decision = build_decision(
        slot, served_at, decision_id=decision_id, ads=ads, window_ms=9 * DAY_MS
    )
    return replace(decision, **{"values": (1.0,) * len(ads)} | fields)


def add_feedback(decision, clicked=(), shown=None):
    return apply_feedback(decision, FeedbackEvent(decision.id, clicked, shown, 0, []))


def generate_history(rng, slot, now_ms, decision_id):
    """Return the successive values of one decision. Amounts are exact in binary."""
    ads = tuple(rng.sample(ADS, rng.randrange(4)))
    group = rng.choice([None, None, "treatment", "control"])
    request = rng.choice(
        [
            Request(),
            Request(context=rng.choice(CONTEXTS)),
            Request(candidates=ADS, context=rng.choice(CONTEXTS), predicted_ctrs=(0.1,) * 4),
            Request(exclude=(9,)),
        ]
    )
    decision = build_valued_decision(
        slot,
        now_ms - rng.randrange(3 * DAY_MS),
        decision_id,
        ads,
        request=request,
        values=tuple(rng.randrange(40) / 4 for _ in ads),
        cost_per_ad=rng.choice([0, 0.125]),
        holdout=group != "control" and rng.random() < 0.3,
        holdout_share=rng.choice([0.0, 0.01, 0.3]),
        experiment_group=group,
        treatment_share=group and rng.choice([0.1, 0.5]),
        unit_hash=group and rng.choice([None, 0, 2**63 - 1]),
        differs_from_baseline=group and rng.random() < 0.5,
    )
    history, shown = [decision], tuple(rng.sample(ads, rng.randint(0, len(ads))))
    for _ in range(rng.randrange(4)):
        clicked = tuple(ad for ad in ads if rng.random() < 0.3)
        updated = add_feedback(history[-1], clicked, rng.choice([None, shown]))
        if updated is not history[-1]:
            history.append(updated)
    return history


def store_decisions(database, decisions):
    with database.open_transaction(WRITE_LOCK) as connection:
        upsert_decisions(connection, decisions)


def get_day(decision):
    return datetime.fromtimestamp(decision.served_at / 1000, UTC).date()


def get_shown_ads(decision):
    return decision.ads if decision.shown is None else decision.shown


def compute_totals(decision):
    """Return decisions, impressions, clicks, revenue and cost."""
    shown = get_shown_ads(decision)
    values = dict(zip(decision.ads, decision.values, strict=True))
    earned = [values[ad] for ad in shown if ad in (decision.clicked or ())]
    is_counted = bool(shown) or not decision.ads
    return is_counted, len(shown), len(earned), sum(earned), len(shown) * decision.cost_per_ad


def sum_by_key(pairs):
    """Sum (key, amounts) pairs, omitting the keys whose sums are all zero."""
    sums = defaultdict(int)
    for key, amounts in pairs:
        sums[key] += np.array(amounts, dtype=float)
    return {key: amounts.tolist() for key, amounts in sums.items() if amounts.any()}


def index_rows(rows, key_length):
    return sum_by_key((tuple(row[:key_length]), row[key_length:]) for row in rows)


def compute_size_totals(decisions):
    return sum_by_key(
        ((get_day(decision), len(get_shown_ads(decision))), compute_totals(decision))
        for decision in decisions
    )


def compute_cell_totals(decisions):
    return sum_by_key(
        (
            (ad, decision.page_class, len(get_shown_ads(decision)), position),
            (1, is_clicked, is_clicked * decision.values[decision.ads.index(ad)]),
        )
        for decision in decisions
        for position, ad in enumerate(get_shown_ads(decision), start=1)
        for is_clicked in [ad in (decision.clicked or ())]
    )


def compute_holdout_sums(decisions):
    def compute_amounts(decision):
        *_, clicks, revenue, cost = totals = compute_totals(decision)
        return 1, *totals, clicks**2, revenue**2, (revenue - cost) ** 2

    return sum_by_key(
        ((get_day(decision), decision.holdout_share, decision.holdout), compute_amounts(decision))
        for decision in decisions
        if decision.experiment_group != "control"
    )
