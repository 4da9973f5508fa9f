"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_DATA_DIR = Path("sortucb-data")

DataDir = Annotated[
    Path, Option(envvar="SORTUCB_DATA_DIR", help="Directory of the SQLite database.")
]
DatabaseUrl = Annotated[
    str | None,
    Option(envvar="SORTUCB_DATABASE_URL", help="PostgreSQL URL. Replaces SQLite."),
]
RedisUrl = Annotated[
    str | None,
    Option(envvar="SORTUCB_REDIS_URL", help="URL of Redis, Valkey or any node of a cluster."),
]
Port = Annotated[
    int, Option(envvar="SORTUCB_PORT", min=0, max=65535, help="0 selects a free port.")
]
