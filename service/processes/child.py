"""The setup and exit code that every child process of the supervisor runs."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from service.domain.errors import UserError
from service.runtime.logs import configure_logging

type ReadyCallback = Callable[[], None]

_PARENT_POLL_INTERVAL_S = 0.1
_ORPHAN_GRACE_S = 2.0


def run_child(
    entry_point: Callable[..., None], status_pipe: Connection, log_level: int, *arguments: Any
) -> None:
    """Run `entry_point(on_ready, *arguments)`.

    `status_pipe` receives None when the child is ready, and the message of any UserError.
    """
    configure_logging(log_level)  # a spawned child inherits no logging configuration
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_when_orphaned, daemon=True).start()
    try:
        entry_point(lambda: status_pipe.send(None), *arguments)
    except UserError as error:
        status_pipe.send(str(error))
    # A thread may be blocked on an unresponsive store, and a normal exit would join it.
    sys.stderr.flush()
    os._exit(0)


def _exit_when_orphaned() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    while os.getppid() == parent.pid:
        time.sleep(_PARENT_POLL_INTERVAL_S)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_GRACE_S)
    os._exit(1)
