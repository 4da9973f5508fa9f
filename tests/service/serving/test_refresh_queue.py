"""Fair scheduling, simulated on a virtual clock."""

import heapq

import pytest

from service.serving.refresh_queue import RefreshQueue
from service.serving.refresh_rules import CPU_FRACTION, MAX_PLAN_AGE_S

DURATION_S = 600
SMALL_PLAN_CPU_S = 0.004


def simulate_busy_slots(cpu_times_s, unqueued_cpu_time_s=None):
    """Return the times at which each slot got a plan. One unqueued refresh runs every 0.1 s."""
    queue, now = RefreshQueue(), 0.0
    events = [(0.0, "expired", slot_id) for slot_id in range(len(cpu_times_s))]
    if unqueued_cpu_time_s:
        events += [(index / 10, "unqueued", -1) for index in range(DURATION_S * 10)]
    heapq.heapify(events)
    plan_times = [[0.0] for _ in cpu_times_s]
    while now < DURATION_S:
        if not events or queue.ready_at < events[0][0]:
            now = max(now, queue.ready_at)
            slot_id = queue.pop_slot(now)
            heapq.heappush(events, (now + cpu_times_s[slot_id], "finished", slot_id))
            continue
        now, kind, slot_id = heapq.heappop(events)
        if kind == "expired":
            queue.add_slot(slot_id, cpu_times_s[slot_id], now)
        elif kind == "unqueued":
            queue.charge_refresh(unqueued_cpu_time_s, now)
        else:
            queue.charge_refresh(cpu_times_s[slot_id], now)
            queue.release_lane(slot_id)
            plan_times[slot_id].append(now)
            heapq.heappush(events, (now + MAX_PLAN_AGE_S, "expired", slot_id))
    return plan_times


def compute_max_age_s(times):
    return max(end - start for start, end in zip(times, [*times[1:], DURATION_S], strict=True))


@pytest.mark.parametrize("other_cpu_times_s", [[18.0], [3.0, 0.3, 0.06] * 3, [0.045] * 20])
def test_costly_slots_neither_delay_a_small_one_nor_starve(other_cpu_times_s):
    small_times, *other_times = simulate_busy_slots([SMALL_PLAN_CPU_S, *other_cpu_times_s])
    assert compute_max_age_s(small_times) < 1
    assert min(map(len, other_times)) > 3


def test_unqueued_refreshes_do_not_starve_the_queue():
    [times] = simulate_busy_slots([SMALL_PLAN_CPU_S], unqueued_cpu_time_s=0.04)
    assert compute_max_age_s(times) < 1


@pytest.mark.parametrize("cpu_time_s", [0.02, 0.2, 2.0])
def test_lane_uses_its_cpu_fraction(cpu_time_s):
    plan_count = sum(len(times) - 1 for times in simulate_busy_slots([cpu_time_s] * 5))
    assert plan_count * cpu_time_s / DURATION_S == pytest.approx(CPU_FRACTION, rel=0.1)
