"""A single primary fails over, behind a moving endpoint or Sentinel, with no service restart."""

from contextlib import closing

import pytest

from tests.harness.proxies import SentinelServer, TcpProxy
from tests.harness.servers import RedisServer, find_free_port
from tests.harness.service import StoreLocations, run_sortucb
from tests.harness.traffic import AdServerClient
from tests.harness.waiting import wait_until


@pytest.fixture
def replica(redis, tmp_path):
    server = RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", str(redis.port))
    redis.wait_for_replica(server)
    yield server
    server.kill()


@pytest.fixture
def sentinel(redis, replica, tmp_path):
    server = SentinelServer(tmp_path / "sentinel", redis)
    wait_until(lambda: server.client.sentinel_slaves("main"))
    yield server
    server.kill()


def test_service_follows_an_endpoint_while_the_old_primary_remains_as_a_replica(
    service_factory, redis, replica, tmp_path
):
    with closing(TcpProxy(redis.port)) as endpoint:
        service = service_factory(StoreLocations(tmp_path, f"redis://127.0.0.1:{endpoint.port}"))
        service.put_slot("home", ads=list("abcdef"), max_size=3)
        client = AdServerClient([service], "home")
        with client.run_in_background():
            client.wait_for_selections(100)
            redis.client.execute_command("FAILOVER")
            wait_until(lambda: redis.client.info("replication")["role"] == "slave")
            client.wait_for_selections(20, degraded=True)
            service.assert_redis_health(is_writable=False)
            endpoint.target_port = replica.port
            client.wait_for_selections(100)
        service.assert_redis_health(is_writable=True)
        client.assert_counts_match()


def test_service_follows_the_primary_that_sentinel_promotes(
    service_factory, redis, replica, sentinel, tmp_path
):
    url = f"redis+sentinel://127.0.0.1:{find_free_port()},127.0.0.1:{sentinel.port}/main/2"
    service = service_factory(StoreLocations(tmp_path, url))
    service.put_slot("home", ads=list("abcdef"), max_size=3)
    client = AdServerClient([service], "home")
    client.send_requests(100)
    client.assert_counts_match()
    redis.wait_for_replica(replica)
    redis.kill()
    with client.run_in_background(connection_count=1):
        client.wait_for_selections(20, degraded=True)
        client.wait_for_selections(100)
    client.assert_counts_match()
    assert list(replica.client.info("keyspace")) == ["db2"]
    result = run_sortucb("serve", "--port", 0, "--redis-url", sentinel.url, cwd=tmp_path)
    assert "use redis+sentinel://" in result.stderr
