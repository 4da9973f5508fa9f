"""Fixtures for the store servers and for `sortucb serve` processes."""

import pytest

from tests.harness.servers import PostgresServer, RedisCluster, RedisServer
from tests.harness.service import ServiceProcess, StoreLocations

STORE_COMBINATIONS = (
    "sqlite",
    "postgresql",
    "redis+sqlite",
    "redis+postgresql",
    "cluster+postgresql",
)


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def session_cluster(tmp_path_factory):
    cluster = RedisCluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.kill()


@pytest.fixture
def cluster(session_cluster):
    session_cluster.flush_all()
    return session_cluster


@pytest.fixture
def redis(tmp_path):
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture(params=STORE_COMBINATIONS)
def stores(request, tmp_path):
    """Empty stores, in every combination unless `parametrize_stores` selects a subset."""
    redis_fixture, _, sql_backend = request.param.rpartition("+")
    postgres = request.getfixturevalue("postgres") if sql_backend == "postgresql" else None
    database_url = postgres and postgres.create_database()
    redis_url = request.getfixturevalue(redis_fixture).url if redis_fixture else None
    yield StoreLocations(tmp_path / "data", redis_url, database_url)
    if postgres:
        postgres.drop_database(database_url)


def parametrize_stores(*combinations):
    """Restrict a test to `combinations`: `@parametrize_stores("sqlite", "redis+postgresql")`."""
    return pytest.mark.parametrize("stores", combinations, indirect=True)


@pytest.fixture
def service_factory():
    """A function with the signature of `ServiceProcess`. Its processes are killed at teardown."""
    services = []

    def start_service(*arguments, **options):
        services.append(ServiceProcess(*arguments, **options))
        return services[-1]

    yield start_service
    for service in services:
        service.close()
    for service in services:
        assert "Traceback" not in service.final_log


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """One service on SQLite for a whole module. Each test creates its own slots."""
    service = ServiceProcess(StoreLocations(tmp_path_factory.mktemp("data")))
    yield service
    service.close()
    assert "Traceback" not in service.final_log
