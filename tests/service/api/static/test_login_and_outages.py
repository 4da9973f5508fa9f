"""The dashboard with API keys, and during store and service outages."""

import json
import re
import shlex
from contextlib import ExitStack
from typing import NamedTuple

import httpx
import pytest
from playwright.sync_api import expect

from tests.harness.servers import PostgresServer, RedisServer
from tests.harness.service import ServiceProcess, StoreLocations
from tests.harness.waiting import wait_until

API_KEYS = {
    "SORTUCB_API_KEY": "serving-secret",
    "SORTUCB_READ_KEY": "read-secret",
    "SORTUCB_ADMIN_KEY": "admin-secret",
}


class Deployment(NamedTuple):
    service: ServiceProcess
    redis: RedisServer
    postgres: PostgresServer


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """A service with API keys, on dedicated Redis and PostgreSQL servers that tests may kill."""
    directory = tmp_path_factory.mktemp("deployment")
    with ExitStack() as stack:
        stack.callback((redis := RedisServer(directory)).kill)
        stack.callback((postgres := PostgresServer()).remove)
        stores = StoreLocations(directory, redis.url, postgres.create_database())
        service = ServiceProcess(stores, **API_KEYS)
        stack.callback(service.close)
        yield Deployment(service, redis, postgres)
    assert "Traceback" not in service.final_log


def submit_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Open").click()


def test_data_routes_require_a_key_and_static_files_do_not(deployment):
    with httpx.Client(base_url=deployment.service.url, trust_env=False) as client:
        serving_headers = {"authorization": "Bearer serving-secret"}
        for path in ("/", "/dashboard/overview", "/dashboard/slot?name=home"):
            assert client.get(path).json()["error"]["code"] == "unauthorized"
            assert client.get(path, headers=serving_headers).status_code == 403
        login_page = client.get("/", headers={"accept": "text/html"})
        assert "unsafe" not in login_page.headers["content-security-policy"]
        plotly_script = client.get(re.search(r'src="\.(\S+plotly\S+)"', login_page.text)[1])
        assert "immutable" in plotly_script.headers["cache-control"]
        assert client.get("/static/dashboard/..%2Findex.html").status_code == 404
        assert not [path for path in client.get("/openapi.json").json()["paths"] if "dash" in path]


def test_login_accepts_the_read_key_and_shows_a_valid_create_command(page, deployment):
    service, request_urls = deployment.service, []
    service.http.delete("/slots/home")
    page.on("request", lambda request: request_urls.append(request.url))
    assert page.goto(service.url).status == 401
    for invalid_key in ("serving-secret", "ключ"):
        submit_key(page, invalid_key)
        expect(page.locator("#login-error")).to_be_visible()
        page.wait_for_function("() => sessionStorage.length === 0")
    submit_key(page, "read-secret")
    expect(page.locator("#no-slots")).to_be_visible()
    _, _, method, url, *_, body = shlex.split(page.locator("#create-slot-command").inner_text())
    service.http.request(method, url, json=json.loads(body)).raise_for_status()
    page.reload()
    expect(page.locator("#slot-name")).to_have_text("home")

    assert "secret" not in " ".join([*request_urls, page.url, page.content()])
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    page.get_by_role("button", name="Clear key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_outage_shows_an_error_marks_the_data_as_stale_and_recovers(page, deployment):
    service, redis, postgres = deployment
    service.put_slot("active", ads=["a", "b"], max_size=2)
    page.goto(f"{service.url}/#slot=active")
    submit_key(page, "admin-secret")

    def get_chart_timestamps():
        return page.evaluate("document.getElementById('regret-chart').data?.[0]?.x")

    def select_and_count_points():
        service.select("active")
        return len(get_chart_timestamps() or [])

    wait_until(lambda: select_and_count_points() > 1)
    first_timestamp = get_chart_timestamps()[0]
    decision_count = str(service.get_stats("active")["decisions"])
    decisions_tile, indicators = page.locator("#tiles dd").first, page.locator("#health li")
    error_banner = page.locator("#error-banner")
    expect(decisions_tile).to_have_text(decision_count)
    expect(indicators).to_have_text(["SQL up", "Redis up", "Archive lag 0 s"])
    expect(page.locator(".stale")).to_have_count(0)

    redis.kill()
    postgres.crash()
    expect(indicators).to_have_text(["SQL down", "Redis down"])
    expect(error_banner).to_contain_text("Redis is down")
    expect(decisions_tile).to_have_text(decision_count)
    expect(page.locator("#ranking-chart .ytick")).to_have_count(2)
    expect(page.locator("#tiles dt").first).to_have_text("Pages served (stale)")
    expect(page.locator("#report")).to_have_class("stale")
    expect(page.locator("#stale-notice")).to_contain_text("last updated")

    service.kill()
    expect(error_banner).to_contain_text("is not responding")
    redis.start()
    postgres.start()
    service.start()
    expect(error_banner).to_be_hidden()
    expect(page.locator(".stale")).to_have_count(0)
    page.reload()
    assert wait_until(get_chart_timestamps)[0] == first_timestamp
