"""`sortucb serve`."""

import logging
import os
from typing import Annotated

from typer import Option

from service.cli.options import DEFAULT_DATA_DIR, DatabaseUrl, DataDir, Port, RedisUrl
lazy from service.api_keys import ApiKeys
lazy from service.config import Config
lazy from service.processes.listener import create_listener, format_listener_url
lazy from service.processes.supervisor import run_supervisor
lazy from service.runtime.logs import configure_logging
lazy from service.storage.sql.url import get_sqlite_path, resolve_database_url


def run_serve(
    host: Annotated[
        str, Option(envvar="SORTUCB_HOST", help="A non-loopback address requires both keys.")
    ] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[
        int,
        Option(envvar="SORTUCB_WORKERS", min=1, max=256, help="Number of HTTP worker processes."),
    ] = 1,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: RedisUrl = None,
    database_url: DatabaseUrl = None,
    retention_days: Annotated[
        int | None,
        Option(
            envvar="SORTUCB_RETENTION_DAYS",
            min=0,
            max=36_500,
            help="Delete decisions this many days after their feedback window. Counts are kept.",
        ),
    ] = None,
    outage_buffer: Annotated[
        int,
        Option(
            envvar="SORTUCB_OUTAGE_BUFFER",
            min=0,
            help="Decisions that each worker buffers while the store is unavailable.",
        ),
    ] = 100_000,
    redis_timeout_ms: Annotated[
        int,
        Option(
            envvar="SORTUCB_REDIS_TIMEOUT_MS",
            min=10,
            max=2000,
            help="Responses are degraded while a round trip to Redis takes longer than this.",
        ),
    ] = 25,
) -> None:
    """Run the service. Keys come from SORTUCB_API_KEY, SORTUCB_ADMIN_KEY and SORTUCB_READ_KEY."""
    keys = ApiKeys.from_environment(os.environ)
    keys.validate_for_host(host)
    sql_url = resolve_database_url(database_url, data_dir)
    config = Config(
        sql_url, redis_url, keys, retention_days, outage_buffer, redis_timeout_ms / 1000
    )
    listener = create_listener(host, port)
    configure_logging(logging.INFO)
    sql_name = get_sqlite_path(sql_url) or "PostgreSQL"
    store_names = f"Redis and {sql_name}" if redis_url else sql_name

    def log_startup() -> None:
        service_url = format_listener_url(listener)
        logging.getLogger(__name__).info("serving %s from %s", service_url, store_names)

    run_supervisor(config, listener, workers, log_startup)
