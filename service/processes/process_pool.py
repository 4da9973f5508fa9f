"""The supervisor's children: starts them, restarts any that exits, and stops them."""

import logging
import math
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import wait

# prometheus-client reads PROMETHEUS_MULTIPROC_DIR on import, so it loads lazily.
lazy from prometheus_client.multiprocess import mark_process_dead

from service.config import Config
from service.domain.errors import UserError
from service.processes.archiver import run_archiver
from service.processes.child import ReadyCallback, run_child
from service.processes.listener import recreate_listener, start_listening
from service.runtime.logs import get_log_level

logger = logging.getLogger(__name__)

_MIN_RESTART_INTERVAL_S = 1.0
_MAX_UNSERVED_S = 3.0
"""How long connections may queue while no worker is ready. A normal restart takes less."""
_POLL_INTERVAL_S = 0.1
# A forked child starts at once and shares the imported libraries. Forking is safe only on Linux.
_process_context = get_context("fork") if sys.platform == "linux" else get_context("spawn")

type EntryPoint = Callable[[ReadyCallback, Config, socket.socket], None]


class _ChildProcess:
    def __init__(self, name: str, entry_point: EntryPoint) -> None:
        self._name, self._entry_point = name, entry_point
        self.is_ready = self.is_running = False
        self.restart_at = 0.0

    def start(self, config: Config, listener: socket.socket) -> None:
        self.status_reader, status_writer = _process_context.Pipe(duplex=False)
        arguments = self._entry_point, status_writer, get_log_level(), config, listener
        self.process = _process_context.Process(target=run_child, name=self._name, args=arguments)
        self.process.start()
        self.is_running, self.restart_at = True, time.monotonic() + _MIN_RESTART_INTERVAL_S
        status_writer.close()
        logger.info("%s started as process %d", self._name, self.process.pid)

    def read_status(self) -> str | None:
        """Block for the next message. Return None if the child is ready, else why it exited."""
        message: str | None = ""
        with suppress(EOFError):
            message = self.status_reader.recv()
        if message is None:
            self.is_ready = True
            return None
        self.reap()
        return message or f"{self._name} exited with code {self.process.exitcode}"

    def reap(self) -> None:
        """Wait for the process to exit, and release its resources."""
        self.process.join()
        self.status_reader.close()
        self.is_ready = self.is_running = False
        mark_process_dead(self.process.pid)  # type: ignore[no-untyped-call]


class ProcessPool:
    def __init__(
        self, config: Config, listener: socket.socket, run_worker: EntryPoint, worker_count: int
    ) -> None:
        self._config, self._listener = config, listener
        entry_point = partial(_run_listening_worker, run_worker)
        self._workers = [
            _ChildProcess(f"worker-{index + 1}", entry_point) for index in range(worker_count)
        ]
        self._children = [*self._workers, _ChildProcess("archiver", _run_detached_archiver)]

    def start_children(self) -> None:
        """Return when all children are ready. Raise UserError if one exits instead."""
        for child in self._children:
            child.start(self._config, self._listener)
        for child in self._children:
            if error_message := child.read_status():
                raise UserError(error_message)

    def supervise_children(self) -> None:
        """Restart children until interrupted. Refuse connections while no worker can start."""
        unserved_deadline = math.inf
        while True:
            running = {child.status_reader: child for child in self._children if child.is_running}
            is_healthy = all(child.is_ready for child in self._children)
            readable = wait(running, None if is_healthy else _POLL_INTERVAL_S)
            was_serving = self._has_ready_worker()
            for status_reader, child in running.items():
                if status_reader in readable and (error_message := child.read_status()):
                    logger.warning("%s", error_message)
            now = time.monotonic()
            if was_serving or self._has_ready_worker():
                unserved_deadline = now + _MAX_UNSERVED_S
            elif now > unserved_deadline:
                self._stop_listening()
                unserved_deadline = math.inf
            for child in self._children:
                if not child.is_running and now >= child.restart_at:
                    child.start(self._config, self._listener)

    def stop_children(self, timeout_s: float) -> None:
        self._listener.close()
        processes = [child.process for child in self._children if child.is_running]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + timeout_s
        with suppress(KeyboardInterrupt):  # a second signal skips the graceful shutdown
            for process in processes:
                process.join(max(0, deadline - time.monotonic()))
        for process in processes:
            process.kill()

    def _has_ready_worker(self) -> bool:
        return any(worker.is_ready for worker in self._workers)

    def _stop_listening(self) -> None:
        logger.warning("no worker is ready: refusing connections until one is")
        for worker in self._workers:
            if worker.is_running:  # it is still starting, and its descriptor keeps the socket open
                worker.process.kill()
                worker.reap()
        self._listener = recreate_listener(self._listener)


def _run_listening_worker(
    run_worker: EntryPoint, on_ready: ReadyCallback, config: Config, listener: socket.socket
) -> None:
    def listen_and_notify() -> None:
        start_listening(listener)
        on_ready()

    run_worker(listen_and_notify, config, listener)


def _run_detached_archiver(
    on_ready: ReadyCallback, config: Config, listener: socket.socket
) -> None:
    listener.close()  # a forked child inherits the descriptor
    run_archiver(on_ready, config)
