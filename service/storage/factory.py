"""Builds the stores that a `Config` selects."""

from service.config import Config
from service.storage.base import Store
from service.storage.redis.client import RedisClient
from service.storage.redis.store import RedisStore
from service.storage.sql.database import Database
from service.storage.sql.store import SqlStore


def open_redis_client(config: Config) -> RedisClient | None:
    """Return a client for `config.redis_url`, or None if it is not set."""
    if not config.redis_url:
        return None
    return RedisClient(config.redis_url, config.database_id, is_cluster=config.is_cluster)


def open_store(config: Config, database: Database) -> Store:
    """Return the Redis store if `config.redis_url` is set, and otherwise the SQL store."""
    redis_client = open_redis_client(config)
    return RedisStore(redis_client, config.redis_timeout_s) if redis_client else SqlStore(database)
