"""Helpers that send traffic to a slot and export its history."""

from random import Random

from tests.service.offline.commands import run_command

CTR_BY_AD = {"=1+1": 0.6, "007": 0.3, "'-q": 0.2, " 7,é": 0.1}
INCLUDE_OPEN = "--include-open"


def send_traffic(service, slot, requests, seed=0):
    """Send `requests` and their sampled clicks. Return the selections, with `clicked` added."""
    rng, selections = Random(seed), [service.select(slot, **request) for request in requests]
    for selection in selections:
        selection["clicked"] = [ad for ad in selection["ads"] if rng.random() < CTR_BY_AD[ad]]
    items = [
        {"decision_id": selection["decision_id"], "clicked": selection["clicked"]}
        for selection in selections
    ]
    results = service.http.post("/feedback/batch", json={"items": items}).json()["results"]
    assert {result["status"] for result in results} == {"recorded"}
    return selections


def build_slot_options(service, slot):
    return "--slot", slot, *service.stores.sql_options


def export_slot(service, slot, path):
    result = run_command("export", path, *build_slot_options(service, slot), INCLUDE_OPEN)
    assert result.exit_code == 0, result.stderr
    return path
