"""Metrics of a two-worker service, and the Prometheus and Grafana configuration in deploy/."""

import json
import math
import os
import re
import signal
import subprocess
from contextlib import closing

import httpx
import pytest
import yaml

from tests.harness.servers import PROJECT_ROOT, RedisServer, find_executable, find_free_port
from tests.harness.service import ServiceProcess, StoreLocations
from tests.harness.waiting import wait_until

API_KEYS = {"SORTUCB_API_KEY": "serving-secret", "SORTUCB_ADMIN_KEY": "admin-secret"}
SLOT = '/1234/"home"\\é'
PROMETHEUS_DIRECTORY = PROJECT_ROOT / "deploy/prometheus"
DASHBOARD = json.loads((PROJECT_ROOT / "deploy/grafana/dashboards/sortucb.json").read_text())
RULES = yaml.safe_load((PROMETHEUS_DIRECTORY / "alerts.yml").read_text())["groups"][0]["rules"]
SELECT_COUNT_KEY = ("sortucb_request_duration_seconds_count", "/select")


def run_promtool(*arguments, **options):
    command = [find_executable("promtool"), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def send_traffic(service, decision_count):
    for _ in range(decision_count):
        selection = service.select(SLOT, baseline=["a"])
        service.send_feedback(selection, clicked=selection["ads"][:1]).raise_for_status()


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture(scope="module")
def service(redis, tmp_path_factory):
    stores = StoreLocations(tmp_path_factory.mktemp("data"), redis.url)
    with closing(ServiceProcess(stores, workers=2, **API_KEYS)) as process:
        process.http.headers["connection"] = "close"  # distributes requests over the workers
        process.put_slot(SLOT, ads=["a", "b", "c"], max_size=2, holdout=0.5, treatment_share=0.5)
        send_traffic(process, 120)
        names = {"sortucb_lift", "sortucb_baseline_lift"}
        wait_until(lambda: names <= {key[0] for key in process.get_metrics()})
        yield process
    assert "Traceback" not in process.final_log


@pytest.fixture
def prometheus_api(service, tmp_path):
    """A query function. Only the target, the key file and the intervals differ from deploy/."""
    config = yaml.safe_load((PROMETHEUS_DIRECTORY / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS_DIRECTORY / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{service.port}"]}]
    job["authorization"]["credentials_file"] = "key"
    (tmp_path / "key").write_text(API_KEYS["SORTUCB_API_KEY"])
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{find_free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = [find_executable("prometheus"), *options, f"--web.listen-address={address}"]

    def query_api(route, **parameters):
        url = f"http://{address}/api/v1/{route}"
        try:
            response = httpx.get(url, params=parameters, trust_env=False)
        except httpx.ConnectError as error:
            raise AssertionError(f"Prometheus is not listening on {address}") from error
        assert response.status_code == 200, response.text
        return response.json()["data"]

    with subprocess.Popen(command, cwd=tmp_path) as process:
        yield query_api
        process.kill()


def test_every_grafana_query_returns_data(service, prometheus_api):
    [slot_variable] = DASHBOARD["templating"]["list"]
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    templates = [target["expr"] for target in targets]
    templates += [rule["record"] for rule in RULES if "record" in rule]
    assert len(templates) > 20

    def check_queries():
        send_traffic(service, 10)
        for template in templates:
            query = template.replace("$slot", slot_variable["allValue"])
            rows = prometheus_api("query", query=query.replace("$__rate_interval", "1m"))["result"]
            assert any(math.isfinite(float(row["value"][1])) for row in rows), template
        return True

    wait_until(check_queries)
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", slot_variable["query"]).groups()
    assert prometheus_api(f"label/{label}/values", **{"match[]": metric}) == [SLOT]
    rule_metrics = re.findall(r"(?<!:)sortucb_\w+", " ".join(rule["expr"] for rule in RULES))
    assert set(rule_metrics) <= set(prometheus_api("label/__name__/values"))


def test_metrics_pass_promtool_and_match_the_manual(service):
    exposition = service.http.get("/metrics").text
    run_promtool("check", "metrics", input=exposition)
    manual = (PROJECT_ROOT / "docs/monitoring.md").read_text()
    documented_names = re.findall(r"^\| `(sortucb_\w+)", manual, re.MULTILINE)
    exported_names = re.findall(r"^# TYPE (\w+)", exposition, re.MULTILINE)
    assert sorted(documented_names) == sorted(exported_names)


def test_each_alert_has_a_firing_and_a_non_firing_test_case():
    run_promtool("test", "rules", "alerts_test.yml", cwd=PROMETHEUS_DIRECTORY)
    tests = yaml.safe_load((PROMETHEUS_DIRECTORY / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    alerts = [rule["alert"] for rule in RULES if "alert" in rule]
    assert {(case["alertname"], bool(case["exp_alerts"])) for case in cases} == {
        (alert, is_firing) for alert in alerts for is_firing in (True, False)
    }


def test_series_cardinality_is_independent_of_client_input_and_ad_count(service):
    initial_series = service.get_metrics().keys()
    service.http.get("/no/such/route")
    service.http.post("/select", json={"slot": "no such slot"})
    service.select(SLOT, candidates=["a", "no such ad"])
    service.send_feedback({"decision_id": "forged"}, clicked=["x"])
    assert service.get_metrics().keys() == initial_series

    service.put_slot("large", ads=[f"ad-{index}" for index in range(10_000)], max_size=10)
    service.select("large")
    service.get_stats("large")
    assert 20 < len(service.get_metrics().keys() - initial_series) < 40
    service.http.delete("/slots/large")
    assert service.get_metrics().keys() == initial_series


def test_request_counts_aggregate_over_workers_and_persist_across_worker_restarts(service):
    def send_traffic_and_kill_worker(name):
        expected_count, pid = service.get_metrics()[SELECT_COUNT_KEY] + 20, service.child_pids[name]
        send_traffic(service, 20)
        wait_until(lambda: service.get_metrics()[SELECT_COUNT_KEY] == expected_count)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: service.child_pids[name] != pid)

    initial_count = service.get_metrics()[SELECT_COUNT_KEY]
    send_traffic_and_kill_worker("worker-1")
    send_traffic_and_kill_worker("worker-2")
    assert service.get_metrics()[SELECT_COUNT_KEY] == initial_count + 40


def test_slot_metrics_persist_across_a_service_restart(service):
    def get_slot_metrics():
        return {key: value for key, value in service.get_metrics().items() if SLOT in key}

    def get_consistent_stats_and_metrics():
        """CTR by size comes from the report, which is stored later than the counts."""
        stats, metrics = service.get_stats(SLOT), get_slot_metrics()
        for size in (1, 2):
            cells = [cell for cell in stats["cells"] if cell["size"] == size]
            ctr = sum(cell["clicks"] for cell in cells) / sum(cell["impressions"] for cell in cells)
            assert metrics["sortucb_ctr_by_size", SLOT, str(size)] == ctr
        return stats, metrics

    stats, metrics = wait_until(get_consistent_stats_and_metrics)
    for name in (
        "decisions_total",
        "impressions_total",
        "clicks_total",
        "ctr",
        "estimated_regret",
        "revenue",
    ):
        assert metrics[f"sortucb_{name}", SLOT] == stats[name.removesuffix("_total")] > 0
    assert metrics["sortucb_lift", SLOT, "value"] == stats["lift"]["value"]
    assert metrics["sortucb_phase", SLOT, stats["phase"]] == 1
    assert metrics["sortucb_click_delay_seconds_count", SLOT] == stats["clicks"]
    service.stop()
    service.start()
    assert get_slot_metrics() == metrics
    assert service.get_metrics()[SELECT_COUNT_KEY] == 0


def test_unresponsive_redis_omits_only_its_series(service, redis):
    redis.suspend()
    metrics = service.get_metrics()
    redis.resume()
    assert (metrics["sortucb_store_up", "redis"], metrics["sortucb_store_up", "sql"]) == (0, 1)
    assert ("sortucb_decisions_total", SLOT) not in metrics
    assert ("sortucb_estimated_regret", SLOT) in metrics
