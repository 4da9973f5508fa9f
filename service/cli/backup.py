"""`sortucb backup`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated
lazy import asyncio

from typer import Argument, echo

from service.cli.options import DEFAULT_DATA_DIR, DatabaseUrl, DataDir, RedisUrl
from service.domain.errors import UserError
lazy from service.config import Config
lazy from service.processes.archiver import drain_archive
lazy from service.storage.sql.backup import require_archive_target, write_backup
lazy from service.storage.sql.database import Database
lazy from service.storage.sql.installation import InstallationRepository
lazy from service.storage.sql.url import resolve_database_url


def run_backup(
    file: Annotated[Path, Argument(help="The file to create.")],
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: RedisUrl = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Write a consistent copy of the SQL database, also while the service is running."""
    config = Config(resolve_database_url(database_url, data_dir), redis_url)
    with closing(Database(config.database_url)) as database:
        database.require_schema()  # without migrating: a backup often precedes an upgrade
        if redis_url:
            try:
                _archive_pending_decisions(database, config)
            except UserError as error:
                echo(f"warning: decisions that are only in Redis are omitted: {error}", err=True)
        write_backup(database, file)
    print(f"The backup was written to {file}.")


def _archive_pending_decisions(database: Database, config: Config) -> None:
    require_archive_target(database)
    database_id = InstallationRepository(database).load_identity().id
    asyncio.run(drain_archive(replace(config, database_id=database_id)))
