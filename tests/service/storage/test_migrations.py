from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from migrations import VERSION_TABLE
from service.domain.errors import UserError
from service.storage.sql import schema
from service.storage.sql.database import Database
from tests.harness.fixtures import parametrize_stores
from tests.harness.service import run_sortucb

pytestmark = parametrize_stores("sqlite", "postgresql")


def test_migrations_produce_the_declared_schema(stores):
    database = Database(stores.sql_url)
    database.migrate_schema()
    with database.open_connection() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        for table in schema.metadata.tables.values():
            column_names = connection.exec_driver_sql(f"SELECT * FROM {table.name}").keys()
            assert list(column_names) == table.columns.keys()


def test_concurrent_migrations_all_succeed(stores):
    with ThreadPoolExecutor(4) as executor:
        runs = list(executor.map(lambda _: run_sortucb("migrate", *stores.sql_options), range(4)))
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 4
    assert stores.execute_sql("SELECT count(*) FROM installation") == [(1,)]


def test_schema_of_a_later_release_is_rejected(stores):
    Database(stores.sql_url).migrate_schema()
    stores.execute_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(UserError, match="later release"):
        Database(stores.sql_url).migrate_schema()
