"""`sortucb rebuild`."""

lazy import asyncio

from service.cli.options import DEFAULT_DATA_DIR, DatabaseUrl, DataDir, RedisUrl
from service.domain.errors import UserError
lazy from service.config import Config
lazy from service.processes.bootstrap import prepare_stores
lazy from service.storage.sql.database import Database
lazy from service.storage.sql.url import resolve_database_url


def run_rebuild(
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: RedisUrl = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Rebuild Redis from SQL. A running service returns degraded responses until it is done."""
    if not redis_url:
        raise UserError("--redis-url is required: without Redis, SQL is the only copy")
    sql_url = resolve_database_url(database_url, data_dir)
    Database.open_existing(sql_url).close()
    asyncio.run(prepare_stores(Config(sql_url, redis_url), rebuild=True))
    print("Redis was rebuilt from SQL.")
