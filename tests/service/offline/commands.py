"""Runs CLI commands in the test process, which avoids the interpreter's startup time."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from service.cli import main
from tests.harness.service import build_environment


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def run_command(*arguments):
    stdout, stderr, exit_code = io.StringIO(), io.StringIO(), 0
    with (
        patch("sys.argv", ["sortucb", *map(str, arguments)]),
        patch.dict("os.environ", build_environment(COLUMNS="100"), clear=True),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as system_exit:
            exit_code = system_exit.code
    return CommandResult(exit_code, stdout.getvalue(), stderr.getvalue())


def run_json(*arguments):
    """Run a command with `--json`, assert that it succeeds, and return the decoded output."""
    result = run_command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def run_failing_command(*arguments):
    """Assert that a command exits with code 1 and an empty stdout, and return its stderr."""
    result = run_command(*arguments)
    assert (result.exit_code, result.stdout) == (1, ""), result
    return result.stderr
