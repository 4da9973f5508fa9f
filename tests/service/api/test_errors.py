"""Invalid input returns a 4xx whose message names the cause, and changes no stored data."""

import json
import re

import pytest

from service.api.errors import HTTP_STATUS_BY_ERROR_TYPE
from service.domain.errors import ServiceError
from service.schemas import limits
from tests.harness.servers import PROJECT_ROOT

JSON_HEADERS = {"content-type": "application/json"}
SLOT_BODY = json.dumps({"ads": ["a", "b"], "max_size": 2})


def build_put(**fields):
    return "PUT", "/slots/home", json.dumps(json.loads(SLOT_BODY) | fields)


def build_select(**fields):
    return "POST", "/select", json.dumps({"slot": "home"} | fields)


def build_feedback(**fields):
    return "POST", "/feedback", json.dumps({"decision_id": "DECISION"} | fields)


def build_batch(items):
    return "POST", "/feedback/batch", json.dumps({"items": items})


def build_ids(count):
    return list(map(str, range(count)))


DUPLICATE_LAYOUTS = [{"ads": ["a"], "class": layout_class} for layout_class in "xy"]
NESTED_ARRAYS = f'{{"ads": [{",".join(["[" * 50 + "]" * 50] * 5000)}]}}'
# name: (request, expected status, expected substring of the message)
INVALID_REQUESTS = {
    "unknown slot": (build_select(slot="hom"), 404, "'hom'"),
    "ad of unknown slot": (("PUT", "/slots/hom/ads/a", "{}"), 404, "'hom'"),
    "unknown ad": (("DELETE", "/slots/home/ads/z", None), 404, "'z'"),
    "unknown decision": (build_feedback(decision_id="é", clicked=[]), 404, "decision_id"),
    "forged decision": (build_feedback(decision_id="FORGED", clicked=[]), 404, "decision_id"),
    "unknown route": (("GET", "/unknown", None), 404, "Not Found"),
    "unknown static file": (("GET", "/static/dashboard/unknown.js", None), 404, "Not Found"),
    "wrong method": (("GET", "/select", None), 405, "Method"),
    "PUT to stats": (("PUT", "/slots/home/stats", SLOT_BODY), 405, "Method"),
    "clicked ad not on page": (build_feedback(clicked=["a", "b"]), 422, "'b'"),
    "unknown shown ad": (build_feedback(shown=["z"]), 422, "'z'"),
    "duplicate shown ad": (build_feedback(shown=["a", "a"]), 422, "twice"),
    "empty feedback": (build_feedback(), 422, "clicked"),
    "duplicate ads": (build_put(ads=["a", {"id": "a"}]), 422, "duplicate ad id: 'a'"),
    "zero size": (build_put(max_size=0), 422, "max_size"),
    "size too large": (build_put(max_size=13), 422, "max_size"),
    "string size": (build_put(max_size="2"), 422, "max_size"),
    "boolean size": (build_select(max_size=True), 422, "max_size"),
    "slot min above max": (build_put(min_size=3), 422, "min_size 3 is above max_size 2"),
    "request min above max": (build_select(min_size=2, max_size=1), 422, "min_size"),
    "negative size": (build_select(min_size=-1), 422, "min_size"),
    "NaN holdout": (build_put(holdout=float("nan")), 422, "holdout"),
    "NaN size": (build_select(max_size=float("nan")), 422, "max_size"),
    "infinite value": (build_put(ads=[{"id": "a", "value": float("inf")}]), 422, "value"),
    "unknown policy": (build_put(policy="best"), 422, "sortucb-plus"),
    "unknown field": (build_put(maxsize=2), 422, "maxsize"),
    "unknown field, hot route": (build_select(size=2), 422, "size"),
    "unknown ad in layout": (build_put(layouts=[{"ads": ["z"], "class": "x"}]), 422, "'z'"),
    "duplicate layout": (build_put(layouts=DUPLICATE_LAYOUTS), 422, "duplicate"),
    "NUL in id": (build_put(ads=["a\0"]), 422, "control"),
    "trailing newline in id": (build_put(ads=["a\n"]), 422, "control"),
    "NUL in path": (("PUT", "/slots/a%00", SLOT_BODY), 422, "slot"),
    "invalid UTF-8 in path": (("PUT", "/slots/%ff", SLOT_BODY), 422, "UTF-8"),
    "lone surrogate in id": (build_put(ads=["\ud800"]), 422, "ads[0]"),
    "lone surrogate in field name": (build_put(**{"\ud800": 1}), 422, "unicode"),
    "lone surrogate, hot route": (build_select(slot="\ud800"), 400, "JSON"),
    "newline in candidate": (build_select(candidates=["a\n"]), 422, "candidates[0]: an id must"),
    "C1 character in exclude": (build_select(exclude=["a", "\x85"]), 422, "exclude[1]: an id"),
    "raw DEL in slot": (("POST", "/select", '{"slot": "\x7f"}'), 422, "control"),
    "NUL in context value": (build_select(context={"os": "\0"}), 422, "context.os"),
    "NUL in decision_id feature": (build_select(context={"decision_id": "\0"}), 422, "control"),
    "NUL in context name": (build_select(context={"\0": "a"}), 422, "context: "),
    "NUL in request id": (build_select(request_id="\0"), 422, "request_id"),
    "integer ad id": (build_put(ads=[1]), 422, "ids are strings"),
    "many integer ad ids": (build_put(ads=[0] * 5000), 422, "ids are strings"),
    "integer id in ad object": (build_put(ads=[{"id": 1}]), 422, "ids are strings"),
    "integer candidate": (build_select(candidates=[1]), 422, "candidates[0]: ids are strings"),
    "integer clicked ad": (build_feedback(clicked=[1]), 422, "clicked[0]: ids are strings"),
    "integer context value": (build_select(context={"os": 1}), 422, "context: values are strings"),
    "negative bid": (build_select(candidates=[{"id": "a", "value": -1}]), 422, "[0].value"),
    "query on hot route": (("POST", "/select?size=1", "{}"), 422, "parameter 'size'"),
    "unknown query": (("GET", "/slots/home/stats?since=1", None), 422, "parameter 'since'"),
    "query on write": (("DELETE", "/slots/home?dry_run=1", None), 422, "parameter 'dry_run'"),
    "context query": (("GET", "/slots?context.os=a", None), 422, "parameter 'context.os'"),
    "repeated query": (("GET", "/dashboard/slot?name=a&name=b", None), 422, "repeated"),
    "truncated JSON with a type error": (("POST", "/select", '{"slot": 1'), 400, "JSON"),
    "deeply nested JSON, hot route": (("POST", "/select", "[" * 100_000), 400, "JSON"),
    "too many arrays": (("PUT", "/slots/home", NESTED_ARRAYS), 413, "arrays"),
    "too many arrays, PATCH": (("PATCH", "/slots/home", NESTED_ARRAYS), 413, "arrays"),
    "too many arrays, hot route": (("POST", "/select", NESTED_ARRAYS), 413, "arrays"),
    "many unknown settings": (build_put(**dict.fromkeys(build_ids(5000))), 422, "5000 fields"),
    "id too long": (build_put(ads=["x" * 257]), 422, "256"),
    "too many ads": (build_put(ads=build_ids(limits.MAX_ADS + 1)), 422, "20000"),
    "batch too large": (build_batch([{"decision_id": "x"}] * 5001), 422, "5000"),
    "select batch too large": (
        ("POST", "/select/batch", json.dumps({"items": [{"slot": "home"}] * 101})),
        422,
        "100",
    ),
    "invalid batch item": (build_batch([{"id": 1}]), 422, "items[0]"),
    "malformed JSON": (("PUT", "/slots/home", '{"ads": ['), 400, "JSON"),
    "malformed JSON, hot route": (("POST", "/select", "{slot: home}"), 400, "JSON"),
    "deeply nested JSON": (("PUT", "/slots/home", "[" * 100_000), 400, "JSON"),
    "empty body": (("POST", "/select", ""), 400, "JSON"),
    "array body": (("PUT", "/slots/home", "[]"), 422, "body"),
    "too many bytes": (("POST", "/select", " " * (limits.MAX_BODY_BYTES + 1)), 413, "8388608"),
    "too many commas": (build_select(exclude=[0] * 200_002), 413, "commas"),
    "many unknown fields": (build_select(**dict.fromkeys(build_ids(20_000))), 422, "unknown"),
}


@pytest.fixture(scope="module")
def decision_id(service):
    service.put_slot("home", ads=["a", "b"], max_size=2)
    selection = service.select("home", candidates=["a"])
    service.wait_for_archive()  # the tests compare SQL before and after a request
    return selection["decision_id"]


def dump_tables(service):
    tables = "slots", "ads", "decisions", "counters", "slot_revisions"
    return [service.stores.execute_sql(f"SELECT * FROM {table}") for table in tables]


def find_subclasses(base):
    return {base}.union(*map(find_subclasses, base.__subclasses__()))


@pytest.mark.parametrize(
    ("http_request", "expected_status", "expected_text"),
    INVALID_REQUESTS.values(),
    ids=INVALID_REQUESTS,
)
def test_invalid_request_names_the_cause_and_changes_nothing(
    service, decision_id, http_request, expected_status, expected_text
):
    initial_tables, (method, path, body) = dump_tables(service), http_request
    forged_id = f"{int(decision_id[:16], 16) + 1:016x}{decision_id[16:]}"
    body = body and body.replace("DECISION", decision_id).replace("FORGED", forged_id)
    response = service.http.request(method, path, content=body, headers=JSON_HEADERS)
    assert response.status_code == expected_status, response.text
    assert response.json()["error"].keys() == {"code", "message"}
    assert expected_text in response.json()["error"]["message"]
    assert dump_tables(service) == initial_tables


@pytest.mark.parametrize("headers", [{}, {"content-type": "text/plain"}])
@pytest.mark.parametrize("http_request", [build_put(), build_select()])
def test_non_json_content_type_returns_415(service, decision_id, http_request, headers):
    method, path, body = http_request
    response = service.http.request(method, path, content=body, headers=headers)
    assert response.status_code == 415
    assert "Content-Type" in response.json()["error"]["message"]


def test_chunked_body_above_the_limit_returns_413(service):
    chunks = (b" " * 2**20 for _ in range(9))
    assert service.http.post("/select", content=chunks, headers=JSON_HEADERS).status_code == 413


def test_serving_route_error_increments_the_error_counter(service):
    initial_count = service.get_metrics()["sortucb_refusals_total", "415"]
    service.http.post("/feedback", content="{}")
    assert service.get_metrics()["sortucb_refusals_total", "415"] == initial_count + 1


def test_every_error_code_maps_to_its_documented_status():
    manual = (PROJECT_ROOT / "docs/api.md").read_text()
    documented_statuses = {
        code: int(status)
        for status, codes in re.findall(r"^\| (\d{3}) \|(.*)", manual, re.MULTILINE)
        for code in re.findall(r"`(\w+)`", codes)
    }
    statuses = {type_.code: status for type_, status in HTTP_STATUS_BY_ERROR_TYPE.items()}
    assert {error_type.code for error_type in find_subclasses(ServiceError)} == statuses.keys()
    assert statuses | {"not_found": 404} == documented_statuses
