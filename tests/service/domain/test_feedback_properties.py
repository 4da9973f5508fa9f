"""Properties of the pure feedback and counter functions."""

from collections import Counter
from functools import reduce
from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from service.domain.counters import (
    CLICKS,
    IMPRESSIONS,
    KIND_MASK,
    TOTALS,
    compute_deltas,
    compute_net_totals,
)
from service.domain.decision import Decision, FeedbackEvent, apply_feedback, merge_decisions


@st.composite
def feedback_histories(draw):
    """A decision, and feedback events for it that do not conflict."""
    ads = tuple(draw(st.lists(st.integers(0, 9), unique=True, max_size=5)))
    ad_subsets = st.permutations(ads).flatmap(
        lambda order: st.integers(0, len(order)).map(lambda size: tuple(order[:size]))
    )
    shown = st.sampled_from([None, draw(ad_subsets)])
    events = st.builds(FeedbackEvent, st.just(1), ad_subsets, shown, st.just(50), st.just([]))
    decision = Decision(1, 1, 0, 100, 1, "uniform", None, ads, 0, 0.5, (0.5,) * len(ads))
    return decision, draw(st.lists(events, min_size=1, max_size=5))


def accumulate_counters(decision, events):
    """Return the counters after the insert and after each event, by summing deltas."""
    counters, snapshots = Counter(), []
    for old, new in pairwise([None, *accumulate(events, apply_feedback, initial=decision)]):
        deltas = compute_deltas(old, new)
        for key, amount in zip(deltas[::2], deltas[1::2], strict=True):
            counters[key] += amount
        snapshots.append(Counter(counters))
    return snapshots


def filter_by_kind(counters, kind):
    return {key - kind: count for key, count in counters.items() if key & KIND_MASK == kind}


@given(feedback_histories(), st.randoms())
def test_counts_are_invariant_to_event_order_and_duplication(history, rng):
    decision, events = history
    shuffled_events = rng.sample(events * 2, 2 * len(events))
    expected = accumulate_counters(decision, events)[-1]
    assert accumulate_counters(decision, shuffled_events)[-1] == expected


@given(feedback_histories())
def test_cell_clicks_never_exceed_impressions_and_cells_sum_to_totals(history):
    for counters in accumulate_counters(*history):
        assert min(counters.values()) >= 0
        clicks = filter_by_kind(counters, CLICKS)
        impressions = filter_by_kind(counters, IMPRESSIONS)
        assert all(count <= impressions[cell_key] for cell_key, count in clicks.items())
        assert compute_net_totals(counters)["clicks"] == sum(clicks.values())
        assert compute_net_totals(counters)["impressions"] == sum(impressions.values())


@given(feedback_histories())
def test_totals_are_monotonic(history):
    for before, after in pairwise(accumulate_counters(*history)):
        totals = filter_by_kind(before, TOTALS)
        assert all(after[TOTALS + index] >= count for index, count in totals.items())


@given(feedback_histories(), st.integers(0, 5))
def test_merging_partial_copies_equals_applying_all_events(history, split_index):
    decision, events = history
    first = reduce(apply_feedback, events[:split_index], decision)
    second = reduce(apply_feedback, events[split_index:], decision)
    assert merge_decisions(first, second) == reduce(apply_feedback, events, decision)
    assert merge_decisions(first, first) is first


@given(feedback_histories())
def test_version_increases_with_every_change(history):
    decision, events = history
    for old, new in pairwise(accumulate(events, apply_feedback, initial=decision)):
        assert new is old or new.version > old.version
