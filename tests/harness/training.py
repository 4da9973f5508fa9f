"""Simulated traffic through the batch routes."""

from random import Random

from service.schemas.limits import MAX_SELECT_BATCH_SIZE
from tests.harness.waiting import wait_until


def train_slot(service, slot, decision_count, get_click_rates, create_fields=lambda index: {}):
    """Send traffic, wait until the dashboard's report includes all of it, and return the stats."""
    rng = Random(0)
    for start in range(0, decision_count, MAX_SELECT_BATCH_SIZE):
        indices = range(start, min(start + MAX_SELECT_BATCH_SIZE, decision_count))
        requests = [{"slot": slot, **create_fields(index)} for index in indices]
        response = service.http.post("/select/batch", json={"items": requests}).raise_for_status()
        events = []
        for request, page in zip(requests, response.json()["results"], strict=True):
            rates = zip(page["ads"], get_click_rates(page["ads"], request), strict=True)
            if clicked := [ad for ad, rate in rates if rng.random() < rate]:
                events.append({"decision_id": page["decision_id"], "clicked": clicked})
        service.http.post("/feedback/batch", json={"items": events}).raise_for_status()

    def is_report_current():
        view = service.http.get("/dashboard/slot", params={"name": slot}).json()
        snapshots = view["history"]["snapshots"]
        return any(view["totals"].items() <= snapshot.items() for snapshot in snapshots)

    wait_until(is_report_current)
    return service.get_stats(slot)
