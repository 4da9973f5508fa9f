import io
import threading
from contextlib import redirect_stderr

import pytest

from service.offline import progress
from service.offline.workspace import open_workspace
from tests.harness.waiting import wait_until


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    for name in ("INITIAL_DELAY_S", "LOG_INTERVAL_S", "REFRESH_INTERVAL_S"):
        monkeypatch.setattr(progress, name, 0.01)


def test_redirected_stderr_gets_plain_progress_lines(capsys):
    thread_count = threading.active_count()
    with open_workspace() as workspace:
        workspace.start_step("estimating")(0.25)
        wait_until(lambda: "estimating: 25%\n" in capsys.readouterr().err)
    assert threading.active_count() == thread_count


def test_terminal_gets_a_progress_bar_without_markup_parsing(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with redirect_stderr(FakeTerminal()) as terminal, open_workspace() as workspace:
        workspace.start_step("reading [bold]log.csv")(0.25)
        wait_until(lambda: "25%" in terminal.getvalue())
    assert "reading [bold]log.csv" in terminal.getvalue()
    assert terminal.getvalue().endswith("\x1b[2K")  # erase line
