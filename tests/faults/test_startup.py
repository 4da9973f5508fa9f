"""The service starts, or refuses connections, while a store is unavailable."""

import os
import re
import signal
import socket
import sys

import pytest

from tests.harness.fixtures import parametrize_stores
from tests.harness.proxies import is_port_open
from tests.harness.service import StoreLocations
from tests.harness.traffic import AdServerClient
from tests.harness.waiting import wait_until

SPAWNING_SORTUCB = """
from multiprocessing import get_context
from service import cli
from service.processes import process_pool
process_pool._process_context = get_context("spawn")
cli.main()
"""


@pytest.mark.parametrize(("topology", "partition_count"), [("redis", 1), ("dedicated_cluster", 16)])
def test_first_start_without_redis_is_degraded_until_it_is_available(
    service_factory, request, tmp_path, topology, partition_count
):
    redis = request.getfixturevalue(topology)
    seed_node = getattr(redis, "nodes", [redis])[0]
    seed_node.kill()
    service = service_factory(StoreLocations(tmp_path / "data", redis.url))
    assert "starting with degraded responses" in service.log
    service.put_slot("home", ads=list("abcdef"), max_size=3)
    client = AdServerClient([service], "home")
    with client.run_in_background(connection_count=1):
        client.wait_for_selections(20, degraded=True)
        service.assert_redis_health(is_writable=False)
        seed_node.start()
        client.wait_for_selections(50)
    client.assert_counts_match()
    assert service.stores.execute_sql("SELECT count(*) FROM cursors") == [(partition_count,)]


def test_evicting_redis_that_appears_after_startup_is_not_used(service_factory, redis, tmp_path):
    redis.kill()
    service = service_factory(StoreLocations(tmp_path / "data", redis.url))
    service.put_slot("home", ads=["a"], max_size=1)
    redis.options += ("--maxmemory-policy", "allkeys-lru")
    redis.start()
    wait_until(lambda: "set maxmemory-policy to noeviction" in service.log)
    assert service.select("home")["degraded"]
    assert redis.client.dbsize() == 0


def test_connections_are_refused_while_no_worker_can_start(
    service_factory, dedicated_postgres, tmp_path
):
    service = service_factory(StoreLocations(tmp_path, None, dedicated_postgres.create_database()))
    service.put_slot("home", ads=["a"], max_size=1)
    dedicated_postgres.crash()
    os.kill(service.child_pids["worker-1"], signal.SIGKILL)
    wait_until(lambda: "worker-1 exited" in service.log)
    with pytest.raises(ConnectionError):  # reset if it was queued, and otherwise refused
        socket.create_connection(("127.0.0.1", service.port), timeout=60).recv(1)
    assert not is_port_open(service.port)
    dedicated_postgres.start()
    wait_until(lambda: is_port_open(service.port))
    assert service.select("home")["ads"] == ["a"]


@parametrize_stores("redis+sqlite")
def test_spawned_worker_logs_the_decisions_that_it_drops_at_shutdown(
    service_factory, stores, redis
):
    service = service_factory(stores, command=(sys.executable, "-c", SPAWNING_SORTUCB))
    service.put_slot("home", ads=["a"], max_size=1)
    redis.kill()
    assert all(service.select("home")["degraded"] for _ in range(7))
    assert service.stop() == 0
    expected_line = r"^\d{4}-.* WARNING worker-1: dropped 7 buffered decisions at shutdown$"
    assert re.search(expected_line, service.log, re.MULTILINE)
