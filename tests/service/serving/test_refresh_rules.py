"""The pure rules of plan scheduling."""

import pytest

from service.serving.refresh_rules import (
    BURST_S,
    CPU_FRACTION,
    REFRESH_OVERHEAD_S,
    CpuBudget,
    PlanStatus,
    RefreshEvent,
    RefreshState,
    classify_plan,
    get_next_state,
)

FRESH_PLAN = {
    "is_latest_revision": True,
    "age_s": 0.1,
    "remaining_requests": 2,
    "cpu_time_s": 0.01,
    "time_since_validation_s": 0.1,
    "has_spare_capacity": True,
}
EXPENSIVE = {"cpu_time_s": 0.05}
IDLE = {"time_since_validation_s": 1.1, "age_s": 1.1}
OLD_REVISION = {"is_latest_revision": False}


@pytest.mark.parametrize(
    ("events", "expected_state"),
    [
        ("PLAN_EXPIRED", "QUEUED"),
        ("PLAN_EXPIRED PLAN_EXPIRED", "QUEUED"),
        ("PLAN_EXPIRED STARTED", "RUNNING"),
        ("PLAN_EXPIRED SLOT_DELETED", "IDLE"),
        ("STARTED", "RUNNING"),
        ("STARTED PLAN_EXPIRED", "RUNNING"),
        ("STARTED SLOT_DELETED", "RUNNING"),
        ("STARTED PLAN_EXPIRED FINISHED", "IDLE"),
    ],
)
def test_event_sequence_reaches_the_expected_state(events, expected_state):
    state = RefreshState.IDLE
    for event in events.split():
        state = get_next_state(state, RefreshEvent[event])
    assert state is RefreshState[expected_state]


@pytest.mark.parametrize(
    ("overrides", "expected_status"),
    [
        ({}, PlanStatus.FRESH),
        ({"remaining_requests": 1}, PlanStatus.EXPIRED),
        ({"age_s": 0.26}, PlanStatus.EXPIRED),
        (IDLE, PlanStatus.UNUSABLE),
        (IDLE | EXPENSIVE, PlanStatus.EXPIRED),
        (IDLE | {"has_spare_capacity": False}, PlanStatus.EXPIRED),
        (OLD_REVISION, PlanStatus.UNUSABLE),
        (OLD_REVISION | {"has_spare_capacity": False}, PlanStatus.UNUSABLE),
        (OLD_REVISION | EXPENSIVE, PlanStatus.SUPERSEDED),
        (OLD_REVISION | EXPENSIVE | {"time_since_validation_s": 0.71}, PlanStatus.UNUSABLE),
    ],
)
def test_plan_classification(overrides, expected_status):
    assert classify_plan(**FRESH_PLAN | overrides) is expected_status


@pytest.mark.parametrize("cpu_time_s", [0.001, 0.02, 0.5])
def test_budget_limits_consecutive_refreshes_to_the_cpu_fraction(cpu_time_s):
    budget, now, total_cpu_time_s = CpuBudget(), 0.0, 0.0
    while now < 1000:
        now += budget.compute_delay_s(now) + cpu_time_s
        budget = budget.charge_refresh(cpu_time_s, now)
        total_cpu_time_s += cpu_time_s + REFRESH_OVERHEAD_S
    assert total_cpu_time_s / now == pytest.approx(CPU_FRACTION, rel=0.01)


def test_unused_budget_accumulates_up_to_one_burst():
    now, burst_cpu_time_s = 1e6, BURST_S * CPU_FRACTION - REFRESH_OVERHEAD_S
    budget = CpuBudget().charge_refresh(burst_cpu_time_s, now)
    assert budget.compute_delay_s(now) == pytest.approx(0, abs=1e-6)
    assert budget.allows_burst(now)
    budget = budget.charge_refresh(2 * burst_cpu_time_s, now)
    assert not budget.allows_burst(now)
