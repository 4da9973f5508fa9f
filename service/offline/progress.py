"""Progress output on standard error."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from typing import NamedTuple

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

INITIAL_DELAY_S = 2.0
"""A command that finishes within this delay prints no progress and does not import rich."""
LOG_INTERVAL_S = 10.0
REFRESH_INTERVAL_S = 0.2


class StepProgress(NamedTuple):
    description: str
    fraction: float
    """The completed fraction; 0 if unknown."""


@contextmanager
def display_progress(get_progress: Callable[[], StepProgress]) -> Iterator[None]:
    """Poll `get_progress` on a thread: draw a bar on a terminal, and print lines otherwise."""
    stop_event = threading.Event()

    def poll_progress(interval_s: float) -> Iterator[StepProgress]:
        for timeout_s in chain([0.0], repeat(interval_s)):
            if stop_event.wait(timeout_s):
                return
            yield get_progress()

    def run_display() -> None:
        if stop_event.wait(INITIAL_DELAY_S):
            return
        if sys.stderr.isatty():
            _draw_progress_bar(poll_progress(REFRESH_INTERVAL_S))
        else:
            _print_progress_lines(poll_progress(LOG_INTERVAL_S))

    thread = threading.Thread(target=run_display)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _draw_progress_bar(updates: Iterator[StepProgress]) -> None:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task_id = progress.add_task("", total=1)
        for description, fraction in updates:
            progress.update(task_id, description=description, completed=fraction, refresh=True)


def _print_progress_lines(updates: Iterator[StepProgress]) -> None:
    """Print plain lines, because rich draws nothing on a redirected stream until it stops."""
    for description, fraction in updates:
        print(f"{description}: {fraction:.0%}" if fraction else description, file=sys.stderr)
