"""A startup failure prints its cause on one line, with no traceback and no password."""

import re
import socket

import pytest
from sqlalchemy import NullPool, create_engine, inspect

from tests.harness.fixtures import parametrize_stores
from tests.harness.servers import RedisServer
from tests.harness.service import run_sortucb


def get_startup_error(tmp_path, *options, **variables):
    result = run_sortucb("serve", "--port", "0", *options, cwd=tmp_path, **variables)
    assert result.returncode == 1
    [line] = (result.stdout + result.stderr).splitlines()
    assert "hunter2" not in line
    return line


@pytest.fixture
def closed_port():
    """A port that is bound but not listening, so that connections to it are refused."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.mark.parametrize(
    ("option", "url", "cause"),
    [
        ("--redis-url", "redis+sentinel://:hunter2@127.0.0.1:PORT", "/NAME"),
        ("--redis-url", "redis://:hunter2/x@127.0.0.1:PORT", "percent-encoded"),
        ("--redis-url", "127.0.0.1:PORT", "redis://"),
        ("--redis-url", "redis://:hunter2@127.0.0.1:PORT?tls=true", "option"),
        ("--database-url", "postgresql://me:hunter2@127.0.0.1:PORT/x", "database is unavailable"),
        ("--database-url", "postgresql://me:x@hunter2@127.0.0.1:PORT/x", "percent-encoded"),
        ("--database-url", "mysql://me:hunter2@127.0.0.1:PORT/x", "postgresql://"),
    ],
)
def test_invalid_or_unreachable_store_url_is_reported(tmp_path, closed_port, option, url, cause):
    assert cause in get_startup_error(tmp_path, option, url.replace("PORT", str(closed_port)))


def test_wrong_redis_password_is_reported(tmp_path):
    redis = RedisServer(tmp_path / "redis", password="correct")
    try:
        url = redis.url.replace("correct", "hunter2")
        assert "password" in get_startup_error(tmp_path, SORTUCB_REDIS_URL=url)
    finally:
        redis.kill()


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_database_that_is_not_utf8_is_reported(tmp_path, postgres, encoding):
    url = postgres.create_database(f"ENCODING '{encoding}' TEMPLATE template0")
    assert f"encoding is {encoding}" in get_startup_error(tmp_path, "--database-url", url)


@parametrize_stores("sqlite", "postgresql")
def test_table_of_another_application_is_reported_and_not_modified(tmp_path, stores):
    stores.data_dir.mkdir()
    stores.execute_sql("CREATE TABLE ads AS SELECT 7 AS price")
    error = get_startup_error(tmp_path, *stores.options)
    assert re.search(r"another application .*\bads\b", error)
    assert stores.execute_sql("SELECT * FROM ads") == [(7,)]
    assert inspect(create_engine(stores.sql_url, poolclass=NullPool)).get_table_names() == ["ads"]


def test_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        assert f"port {port}: Address already in use" in get_startup_error(tmp_path, "--port", port)


def test_invalid_database_file_is_reported_and_not_modified(tmp_path):
    (tmp_path / "sortucb.db").write_text("plain text " * 100)
    assert "not a database" in get_startup_error(tmp_path, SORTUCB_DATA_DIR=str(tmp_path))
    assert (tmp_path / "sortucb.db").read_text() == "plain text " * 100


@pytest.mark.parametrize(
    ("options", "variables", "missing_key"),
    [
        (["--host", "0.0.0.0"], {}, "SORTUCB_API_KEY"),
        (["--host", ""], {"SORTUCB_ADMIN_KEY": "hunter2"}, "SORTUCB_API_KEY"),
        ([], {"SORTUCB_API_KEY": "hunter2"}, "SORTUCB_ADMIN_KEY"),
    ],
)
def test_startup_fails_if_routes_would_be_exposed_without_a_key(
    tmp_path, options, variables, missing_key
):
    assert missing_key in get_startup_error(tmp_path, *options, **variables)
