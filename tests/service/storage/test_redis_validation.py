"""Startup rejects a Redis that is misconfigured or belongs to another installation."""

from dataclasses import replace

import pytest

from service.config import Config
from service.domain.errors import UserError
from service.processes.bootstrap import prepare_stores
from tests.harness.fixtures import parametrize_stores
from tests.harness.servers import RedisServer


@parametrize_stores("redis+sqlite")
async def test_redis_with_other_database_id_or_later_layout_is_rejected(
    config, stores, redis, tmp_path
):
    other_database_url = replace(stores, data_dir=tmp_path / "other").sql_url
    with pytest.raises(UserError, match="another sortucb database"):
        await prepare_stores(Config(other_database_url, redis.url))
    redis.client.hset("sortucb:{0}:head", "format", 2)
    with pytest.raises(UserError, match="later release"):
        await prepare_stores(config)


@parametrize_stores("sqlite")
async def test_eviction_policy_is_rejected_unless_info_is_denied(stores, tmp_path):
    redis = RedisServer(tmp_path / "redis", "--maxmemory-policy", "volatile-lru")
    try:
        with pytest.raises(UserError, match="noeviction"):
            await prepare_stores(Config(stores.sql_url, redis.url))
        redis.client.execute_command("ACL", "SETUSER", "default", "-info", "-config")
        assert not (await prepare_stores(Config(stores.sql_url, redis.url))).is_cluster
    finally:
        redis.kill()
