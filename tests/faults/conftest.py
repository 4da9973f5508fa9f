import pytest

from tests.harness.servers import PostgresServer, RedisCluster


@pytest.fixture
def service(service_factory, stores):
    """A service with two workers and the slot "home"."""
    service = service_factory(stores, workers=2)
    service.put_slot("home", ads=list("abcdef"), max_size=3)
    return service


@pytest.fixture
def dedicated_postgres():
    server = PostgresServer()
    yield server
    server.remove()


@pytest.fixture
def dedicated_cluster(tmp_path):
    cluster = RedisCluster(tmp_path / "cluster")
    yield cluster
    cluster.kill()
