"""Redis is killed, suspended, out of memory or emptied under load, with no service restart."""

import os
import shutil
import signal

from service.domain.counters import Total
from tests.harness.fixtures import parametrize_stores
from tests.harness.service import run_sortucb
from tests.harness.traffic import AdServerClient
from tests.harness.waiting import wait_until

pytestmark = parametrize_stores("redis+postgresql")


def test_select_responds_during_outages_and_each_decision_is_counted_once(service, redis):
    outages = [
        (redis.suspend, redis.resume),
        (redis.kill, redis.start),
        (
            lambda: redis.client.config_set("maxmemory", 1),
            lambda: redis.client.config_set("maxmemory", 0),
        ),
    ]
    client = AdServerClient([service], "home")
    with client.run_in_background():
        for start_outage, end_outage in outages:
            client.wait_for_selections(200)
            rejected_count = client.feedback_statuses[503]
            start_outage()
            client.wait_for_selections(5, degraded=True)
            wait_until(lambda: client.feedback_statuses[503] > rejected_count)  # noqa: B023
            service.assert_redis_health(is_writable=False)
            end_outage()
        client.wait_for_selections(200)
    service.assert_redis_health(is_writable=True)
    assert client.indeterminate_count == 0
    client.assert_counts_match()
    degraded_count = sum(selection["degraded"] for selection in client.selections)
    assert service.get_metrics()["sortucb_degraded_answers_total",] == degraded_count


def test_commit_applied_after_its_timeout_is_counted_once(service, redis):
    client = AdServerClient([service], "home", get_click_rates=lambda ads: [0] * len(ads))
    client.send_requests(20)
    redis.suspend()
    client.send_requests(20)
    expected_log = "storing decisions: Redis is unavailable: the operation timed out"
    wait_until(lambda: expected_log in service.log)
    redis.resume()  # Redis now runs the script that timed out, and then the retry
    client.assert_counts_match()


def test_redis_timeout_option_sets_the_logged_timeout(service_factory, stores, redis):
    service = service_factory(stores, "--redis-timeout-ms", "700")
    service.put_slot("home", ads=["a"], max_size=1)
    assert not service.select("home")["degraded"]
    redis.suspend()
    assert service.select("home")["degraded"]
    expected_log = "responses are degraded: a commit exceeded the timeout of 700 ms"
    wait_until(lambda: expected_log in service.log)


def test_slot_changes_apply_and_probes_report_failure_while_redis_is_unavailable(service, redis):
    selection_before = service.select("home")
    redis.kill()
    service.put_slot("new", ads=["x"], max_size=1)
    assert service.select("new")["ads"] == ["x"]
    service.put_slot("home", ads=["z"], max_size=1)
    selection_during = wait_until(lambda: (page := service.select("home"))["ads"] == ["z"] and page)
    assert selection_during["degraded"]
    for selection in selection_before, selection_during:
        body = {"decision_id": selection["decision_id"], "clicked": selection["ads"]}
        response = service.http.post("/feedback", json=body)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    service.assert_redis_health(is_writable=False)
    redis.start()
    assert service.send_feedback(selection_during, clicked=["z"]).json() == {"status": "recorded"}


def test_full_outage_buffer_drops_and_counts_decisions(service_factory, stores, redis):
    service = service_factory(stores, "--outage-buffer", "10")
    service.put_slot("home", ads=["a"], max_size=1)
    redis.kill()
    assert all(service.select("home")["degraded"] for _ in range(25))
    assert service.get_metrics()["sortucb_dropped_decisions_total",] == 15
    redis.start()
    wait_until(lambda: service.get_stats("home")["decisions"] == 10)


def test_empty_redis_is_restored_with_its_open_decisions(service, redis):
    client = AdServerClient([service], "home")
    client.send_requests(300)
    service.put_slot("other", ads=["x"], max_size=1)
    open_selection = service.select("other")
    wait_until(lambda: service.stores.execute_sql("SELECT count(*) FROM decisions") == [(301,)])
    client.assert_counts_match()
    redis.kill()
    with client.run_in_background():
        client.wait_for_selections(50, degraded=True)
        shutil.rmtree(redis.directory / "appendonlydir")
        redis.start()
        client.wait_for_selections(200)
    client.assert_counts_match()
    assert service.send_feedback(open_selection, clicked=["x"]).json() == {"status": "recorded"}


def test_rebuild_under_load_repairs_a_corrupted_counter_without_data_loss(service, redis):
    client = AdServerClient([service], "home")
    with client.run_in_background():
        client.wait_for_selections(200)
        redis.client.hincrby("sortucb:{0}:c:1", int(Total.DECISIONS), 1000)
        result = run_sortucb("rebuild", *service.stores.options)
        assert result.returncode == 0, result.stderr
        client.wait_for_selections(200)
    client.assert_counts_match()


def test_worker_started_during_an_outage_plans_from_sql(service_factory, stores, redis):
    service = service_factory(stores)
    settings = {"max_size": 1, "policy": "sortucb", "horizon": 1000, "holdout": 0}
    service.put_slot("home", ads=["good", "bad"], **settings)
    client = AdServerClient([service], "home", lambda ads: [ads == ["good"]])
    with client.run_in_background():
        wait_until(lambda: client.selections and client.selections[-1]["phase"] == "ucb")
    client.assert_counts_match()
    redis.kill()
    os.kill(service.child_pids["worker-1"], signal.SIGKILL)
    wait_until(lambda: service.log.count("worker-1 started") == 2)
    wait_until(lambda: service.select("home")["phase"] == "ucb")
    assert [service.select("home")["ads"] for _ in range(20)] == [["good"]] * 20
