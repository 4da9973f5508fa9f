"""The client against the real service and its OpenAPI document."""

import inspect
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from datetime import date

import pytest

from sortucb_client import ApiError, AsyncClient, Client, SelectedPage, models
from sortucb_client.session import HttpSession

FORKING_SCRIPT = """
import os, sys
from sortucb_client import Client
client = Client(sys.argv[1], select_timeout_s=60)
client.select("forked")
if pid := os.fork():
    os.waitpid(pid, 0)
client.send_feedback(client.select("forked").decision_id, clicked=["a"])
"""


@pytest.fixture(scope="module")
def document(service):
    return service.http.get("/openapi.json").json()


def test_every_operation_and_query_parameter_is_covered(client, document, monkeypatch):
    operations, send_request = set(), HttpSession.send_request

    def record_request(session, method, path, *arguments, query=None, **options):
        template = re.sub("/decisions/.*", "/decisions/{decision_id}", path)
        template = template.replace("/home", "/{slot}").replace("/ads/b", "/ads/{ad}")
        operations.update((method.lower(), template, name) for name in [None, *(query or ())])
        return send_request(session, method, path, *arguments, query=query, **options)

    monkeypatch.setattr(HttpSession, "send_request", record_request)
    context = {"FEATURE": "x"}
    client.put_slot("home", ads=["a"], max_size=1)
    assert client.patch_slot("home", context_features=["FEATURE"])["max_size"] == 1
    assert client.get_slot("home")["context_features"] == ["FEATURE"]
    assert client.put_ad("home", "b", value=2)["value"] == 2
    assert client.patch_ad("home", "b", paused=True)["value"] == 2
    assert client.get_ad("home", "b")["paused"]
    page = client.select("home", context=context, request_id="r")
    second_page, error = client.select_batch([{"slot": "home"}, {"slot": "absent"}])
    assert (page.ads, second_page.ads, error.code) == (["a"], ["a"], "unknown_slot")
    assert client.record_feedback(page.decision_id, clicked=["a"]) == "recorded"
    event = {"decision_id": page.decision_id, "clicked": ["a"]}
    assert client.record_feedback_batch([event]) == ["duplicate"]
    assert client.get_decision(page.decision_id)["clicked"] == ["a"]
    dates = {"from_date": date(2020, 1, 1), "to_date": "2100-01-01"}
    assert client.get_stats("home", **dates, by="day", context=context)["clicks"] == 1
    assert client.get_explanation("home", "b", context=context)["status"] == "paused"
    assert "home" in [item["slot"] for item in client.list_slots()]
    assert "sortucb_feedback_total" in client.get_metrics()
    assert client.check_liveness()["status"] == "ok"
    assert client.check_readiness()["status"] == "ready"
    client.delete_ad("home", "b")
    client.delete_slot("home")
    assert operations == {
        (method, path, name)
        for path, path_item in document["paths"].items()
        for method, operation in path_item.items()
        for name in [
            None,
            *(item["name"] for item in operation.get("parameters", ()) if item["in"] == "query"),
        ]
    }


@pytest.mark.parametrize(
    ("schema_name", "field_names"),
    [
        ("SelectRequest", models.SelectItem.__annotations__.keys() - {"fallback"}),
        ("SelectResponse", [field.name for field in fields(SelectedPage)]),
        ("Candidate", models.CandidateFields.__annotations__),
        ("FeedbackRequest", models.FeedbackFields.__annotations__),
        ("SlotDefinition", models.SlotFields.__annotations__),
        ("AdDefinition", models.SlotAdFields.__annotations__),
        ("LayoutSchema", models.LayoutFields.__annotations__),
    ],
)
def test_model_fields_match_the_schema(document, schema_name, field_names):
    assert set(field_names) == document["components"]["schemas"][schema_name]["properties"].keys()


def test_blocking_client_has_every_method_of_the_async_client():
    methods = dict(inspect.getmembers(AsyncClient, inspect.iscoroutinefunction))
    for name in methods.keys() - {"__aenter__", "__aexit__", "close"}:
        if not name.startswith("_"):
            assert getattr(Client, name).__wrapped__ is methods[name]


@pytest.mark.parametrize("name", ["..", "/1/ads/x/stats", "é ?#%2F"])
def test_ids_round_trip_through_paths(client, name):
    client.put_slot(name, ads=[name], max_size=1)
    assert client.get_ad(name, name)["id"] == name
    assert client.select(name, candidates={name}).ads == [name]


def test_stale_etag_fails_with_412(client):
    etag = client.put_slot("tagged", ads=["a"], max_size=1).etag
    assert client.patch_slot("tagged", max_size=2, if_match=etag).etag != etag
    with pytest.raises(ApiError) as error:
        client.patch_slot("tagged", max_size=3, if_match=etag)
    assert error.value.status == 412


def test_rejected_select_raises_instead_of_returning_the_fallback(client):
    with pytest.raises(ApiError, match="unknown_slot: there is no slot 'absent'"):
        client.select("absent", fallback=["a"])


def test_clicks_from_many_threads_are_stored_by_the_end_of_the_block(service):
    service.put_slot("threads", ads=["a"], max_size=1)
    with Client(service.url, select_timeout_s=60) as client, ThreadPoolExecutor(4) as pool:
        for page in pool.map(client.select, ["threads"] * 40):
            client.send_feedback(page.decision_id, clicked=page.ads)
    assert service.get_stats("threads")["clicks"] == 40


async def test_async_client_flushes_on_close(service):
    async with AsyncClient(service.url, select_timeout_s=60) as client:
        await client.put_slot("async", ads=["a"], max_size=1)
        page = await client.select("async")
        await client.send_feedback(page.decision_id, clicked=page.ads)
    assert service.get_stats("async")["clicks"] == 1


def test_forked_processes_flush_their_own_feedback_at_exit(service):
    service.put_slot("forked", ads=["a"], max_size=1)
    subprocess.run([sys.executable, "-c", FORKING_SCRIPT, service.url], check=True, timeout=100)
    assert service.get_stats("forked")["clicks"] == 2
