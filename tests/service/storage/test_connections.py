"""The settings of SQL connections, and the write probe."""

from contextlib import closing

import pytest

from migrations import upgrade_schema
from service.domain.errors import StoreUnavailableError
from service.storage.sql.database import Database
from service.storage.sql.url import resolve_database_url
from tests.harness.fixtures import parametrize_stores


def test_sqlite_commits_flush_the_drive_cache(tmp_path):
    database = Database(resolve_database_url(None, tmp_path))
    with closing(database), database.open_connection() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


def test_existing_installation_that_is_not_utf8_opens_with_a_warning(postgres, tmp_path, caplog):
    url = postgres.create_database("ENCODING 'LATIN1' TEMPLATE template0")
    with closing(Database(resolve_database_url(url, tmp_path))) as database:
        with database.open_transaction() as connection:
            upgrade_schema(connection)
        database.migrate_schema()
    assert "encoding is LATIN1" in caplog.text


@parametrize_stores("postgresql")
async def test_write_probe_changes_nothing_and_fails_on_a_read_only_database(config, stores):
    installation = stores.execute_sql("SELECT * FROM installation")
    with closing(Database(stores.sql_url)) as database:
        await database.probe_write()
    assert stores.execute_sql("SELECT * FROM installation") == installation
    read_only_url = f"{stores.sql_url}?options=-c%20default_transaction_read_only%3Don"
    with closing(Database(read_only_url)) as database, pytest.raises(StoreUnavailableError):
        await database.probe_write()
