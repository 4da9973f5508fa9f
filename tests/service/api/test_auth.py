"""API key scopes, and the same-origin check that applies without keys."""

import httpx
import pytest

from tests.harness.service import ServiceProcess, StoreLocations

API_KEYS = {
    f"SORTUCB_{variable}_KEY{suffix}": f"{role}-secret{suffix}"
    for variable, role in [("API", "serving"), ("ADMIN", "admin"), ("READ", "read")]
    for suffix in ("", "_SECONDARY")
}
SLOT_DEFINITION = {"ads": ["a"], "max_size": 1}


@pytest.fixture(scope="module")
def service_with_keys(tmp_path_factory):
    service = ServiceProcess(StoreLocations(tmp_path_factory.mktemp("data")), **API_KEYS)
    service.put_slot("home", **SLOT_DEFINITION)
    yield service
    service.close()
    assert "secret" not in service.final_log


@pytest.mark.parametrize(
    ("method", "path", "body", "anonymous_status", "serving_status", "admin_status"),
    [
        ("POST", "/select", {"slot": "home"}, 401, 200, 200),
        ("POST", "/%73elect", {"slot": "home"}, 401, 200, 200),
        ("POST", "/feedback", {"decision_id": "x", "clicked": []}, 401, 404, 404),
        ("POST", "/feedback/batch", {"items": []}, 401, 200, 200),
        ("POST", "/select/batch", {"items": []}, 401, 200, 200),
        ("PATCH", "/slots/home", {}, 401, 403, 200),
        ("GET", "/dashboard/overview", None, 401, 403, 200),
        ("GET", "/metrics", None, 401, 200, 200),
        ("PUT", "/slots/home", SLOT_DEFINITION, 401, 403, 200),
        ("PUT", "/slots/home/ads/a", {}, 401, 403, 200),
        ("DELETE", "/slots/other", None, 401, 403, 404),
        ("GET", "/slots", None, 401, 403, 200),
        ("GET", "/slots/home/stats", None, 401, 403, 200),
        ("GET", "/decisions/x", None, 401, 403, 404),
        ("GET", "/", None, 401, 403, 200),
        ("GET", "/static/%2E%2E/slots", None, 404, 404, 404),
        ("GET", "/static/dashboard/main.js", None, 200, 200, 200),
        ("GET", "/healthz", None, 200, 200, 200),
        ("GET", "/readyz", None, 200, 200, 200),
        ("GET", "/docs", None, 200, 200, 200),
    ],
)
def test_each_key_grants_only_its_scopes(
    service_with_keys, method, path, body, anonymous_status, serving_status, admin_status
):
    read_status = admin_status if method == "GET" else 403
    expected_statuses = {
        **dict.fromkeys([None, "Bearer wrong", "Basic admin-secret"], anonymous_status),
        **dict.fromkeys(
            ["Bearer serving-secret", "Bearer serving-secret_SECONDARY"], serving_status
        ),
        **dict.fromkeys(["bearer admin-secret", "Bearer admin-secret_SECONDARY"], admin_status),
        **dict.fromkeys(["Bearer read-secret", "Bearer read-secret_SECONDARY"], read_status),
    }
    with httpx.Client(base_url=service_with_keys.url, trust_env=False) as client:
        for authorization, expected_status in expected_statuses.items():
            headers = {"authorization": authorization} if authorization else {}
            response = client.request(method, path, json=body, headers=headers)
            assert response.status_code == expected_status, authorization
            assert "secret" not in response.text


def test_admin_write_is_logged_and_a_read_is_not(service_with_keys):
    service_with_keys.put_slot("logged", **SLOT_DEFINITION)
    service_with_keys.http.get("/slots/logged")
    [line] = [line for line in service_with_keys.log.splitlines() if "/slots/logged" in line]
    assert line.endswith("admin write: PUT /slots/logged from 127.0.0.1: 200")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "rebinding.example"},
        {"host": "127.0.0.1.rebinding.example"},
        {"host": "[malformed"},
    ],
    ids=str,
)
def test_non_local_host_or_origin_is_rejected_without_keys(service, headers):
    service.put_slot("home", **SLOT_DEFINITION)
    assert service.http.post("/select", json={"slot": "home"}, headers=headers).status_code == 403
    assert service.http.delete("/slots/home", headers=headers).status_code == 403
    assert service.http.get("/slots/home/stats", headers=headers).status_code == 403


@pytest.mark.parametrize("hostname", ["localhost", "127.0.0.1", "[::1]"])
def test_same_origin_loopback_request_is_accepted_without_keys(service, hostname):
    headers = {"host": f"{hostname}:{service.port}", "origin": f"http://{hostname}:{service.port}"}
    assert service.http.put("/slots/home", json=SLOT_DEFINITION, headers=headers).status_code == 200
