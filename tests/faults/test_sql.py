"""The SQL database crashes, or its disk is full, under load."""

import resource
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
from sqlalchemy import literal, select

from service.storage.sql.database import Database
from tests.harness.fixtures import parametrize_stores
from tests.harness.proxies import PgBouncer
from tests.harness.service import StoreLocations
from tests.harness.traffic import AdServerClient
from tests.harness.waiting import wait_until

ARCHIVE_FAILURE_LOG = "archiving: the database is unavailable"


def limit_file_size(service, max_bytes):
    """Simulate a full disk: any write of the service's children beyond `max_bytes` fails."""
    for pid in service.child_pids.values():
        psutil.Process(pid).rlimit(resource.RLIMIT_FSIZE, (max_bytes, resource.RLIM_INFINITY))


def test_redis_serves_during_a_postgresql_outage_and_the_archive_recovers(
    service_factory, redis, dedicated_postgres, tmp_path
):
    stores = StoreLocations(tmp_path, redis.url, dedicated_postgres.create_database())
    service = service_factory(stores, workers=2)
    service.put_slot("home", ads=list("abcdef"), max_size=3)
    client = AdServerClient([service], "home")
    with client.run_in_background():
        client.wait_for_selections(200)
        dedicated_postgres.crash()
        wait_until(lambda: ARCHIVE_FAILURE_LOG in service.log)
        recorded_count = client.feedback_statuses[200]
        client.wait_for_selections(300)
        assert client.feedback_statuses[200] > recorded_count
        response = service.http.put("/slots/new", json={"ads": ["a"], "max_size": 1})
        assert response.status_code == 503
        metrics = service.get_metrics()
        assert metrics["sortucb_store_up", "sql"] == 0 < metrics["sortucb_archive_lag_seconds",]
        assert service.get_stats("home")["decisions"] >= 500
        dedicated_postgres.start()
        client.wait_for_selections(200)
    assert client.indeterminate_count == 0
    client.assert_counts_match()


@parametrize_stores("sqlite", "redis+sqlite")
def test_full_disk_corrupts_nothing_and_rejects_feedback_only_without_redis(
    service_factory, stores
):
    service = service_factory(stores)
    service.put_slot("home", ads=list("abcdef"), max_size=3)
    client = AdServerClient([service], "home")
    with client.run_in_background():
        client.wait_for_selections(200)
        limit_file_size(service, 20_000)  # above the log's size and below the database's
        if stores.redis_url:
            wait_until(lambda: ARCHIVE_FAILURE_LOG in service.log)
            recorded_count = client.feedback_statuses[200]
            wait_until(lambda: client.feedback_statuses[200] > recorded_count + 100)
        else:
            client.wait_for_selections(50, degraded=True)
            wait_until(lambda: client.feedback_statuses[503] > 10)
            assert service.http.get("/readyz").status_code == 503
        assert service.get_metrics()["sortucb_store_up", "sql"] == 0
        limit_file_size(service, resource.RLIM_INFINITY)
        client.wait_for_selections(200)
    client.assert_counts_match()
    assert stores.execute_sql("PRAGMA integrity_check") == [("ok",)]


@pytest.fixture
def pooled_stores(stores, postgres):
    """`stores`, with PgBouncer in transaction mode before PostgreSQL."""
    pgbouncer = PgBouncer(postgres)
    url = stores.database_url.replace(f":{postgres.port}/", f":{pgbouncer.port}/")
    yield replace(stores, database_url=url)
    pgbouncer.kill()


@parametrize_stores("postgresql")
def test_repeated_statement_is_not_prepared_behind_pgbouncer(pooled_stores):
    with closing(Database(pooled_stores.sql_url)) as database:
        for index in range(20):  # by default, psycopg prepares a statement after five executions
            with database.open_transaction() as connection:
                assert connection.scalar(select(literal(index))) == index


@parametrize_stores("redis+postgresql")
def test_service_runs_behind_pgbouncer(service_factory, pooled_stores):
    service = service_factory(pooled_stores)
    service.put_slot("home", ads=list("abcdef"), max_size=3)
    client = AdServerClient([service], "home")
    client.send_requests(200)
    client.assert_counts_match()
    assert "the database is unavailable" not in service.log
