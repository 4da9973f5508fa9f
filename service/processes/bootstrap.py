"""Validates and migrates the stores before any worker starts."""

import logging
from contextlib import closing
from dataclasses import replace

from service.config import Config
from service.domain.errors import StoreUnavailableError
from service.runtime.clock import Clock
from service.storage.archive import Archive
from service.storage.factory import open_redis_client
from service.storage.redis.client import STORE_NAME, RedisClient, raise_if_misconfigured
from service.storage.sql.database import Database
from service.storage.sql.installation import InstallationRepository

logger = logging.getLogger(__name__)


async def prepare_stores(config: Config, *, rebuild: bool = False) -> Config:
    """Migrate SQL and synchronize Redis with it, or with `rebuild`, refill Redis from SQL.

    Return `config` with `database_id`, `secret` and `is_cluster` set. Without `rebuild`, a Redis
    outage is only logged: the archiver synchronizes Redis when it becomes available.
    """
    with closing(Database(config.database_url)) as database:
        database.migrate_schema()
        installation = InstallationRepository(database)
        identity = installation.load_identity()
        config = replace(config, database_id=identity.id, secret=identity.secret, is_cluster=None)
        redis_client = open_redis_client(config)
        if redis_client is None:
            installation.detach_redis()
            return config
        try:
            await _synchronize_redis(database, redis_client, rebuild=rebuild)
        except StoreUnavailableError as error:
            raise_if_misconfigured(error)
            if rebuild or error.store_name != STORE_NAME:
                raise
            logger.warning("starting with degraded responses: %s", error)
        finally:
            await redis_client.close()
    return replace(config, is_cluster=redis_client.is_cluster)


async def _synchronize_redis(database: Database, client: RedisClient, *, rebuild: bool) -> None:
    archive = Archive(database, client, Clock())
    await (archive.rebuild_redis() if rebuild else archive.archive_batch())
    await client.preload_scripts()
