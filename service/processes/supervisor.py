"""The main process: prepares the stores, runs the children, and archives at shutdown."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory

from service.config import Config
from service.domain.errors import UserError
from service.processes.archiver import drain_archive
from service.processes.bootstrap import prepare_stores
from service.processes.process_pool import ProcessPool

# prometheus-client reads PROMETHEUS_MULTIPROC_DIR on import, so the worker loads lazily.
lazy from service.processes.worker import run_worker

logger = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_S = 20


def run_supervisor(
    config: Config, listener: socket.socket, worker_count: int, on_ready: Callable[[], None]
) -> None:
    """Run the service until SIGTERM or SIGINT."""
    config = asyncio.run(prepare_stores(config))
    with (
        TemporaryDirectory(prefix="sortucb-metrics-") as metrics_directory,
        suppress(KeyboardInterrupt),
    ):
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
        # This resolves the lazy import before a signal can interrupt it.
        pool = ProcessPool(config, listener, run_worker, worker_count)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            pool.start_children()
            on_ready()
            pool.supervise_children()
        finally:
            pool.stop_children(_SHUTDOWN_TIMEOUT_S)
    _drain_archive_with_timeout(config)


def _drain_archive_with_timeout(config: Config) -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(_SHUTDOWN_TIMEOUT_S)
    try:
        asyncio.run(drain_archive(config))
    except (UserError, KeyboardInterrupt) as error:
        logger.warning("unarchived decisions may remain in Redis until the next start. %s", error)
    signal.alarm(0)
