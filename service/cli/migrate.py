"""`sortucb migrate`."""

from service.cli.options import DEFAULT_DATA_DIR, DatabaseUrl, DataDir
lazy from service.storage.sql.database import Database
lazy from service.storage.sql.url import resolve_database_url


def run_migrate(data_dir: DataDir = DEFAULT_DATA_DIR, database_url: DatabaseUrl = None) -> None:
    """Create or migrate the SQL schema. `serve` also does this at startup."""
    Database(resolve_database_url(database_url, data_dir)).migrate_schema()
    print("The schema is up to date.")
