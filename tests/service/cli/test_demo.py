"""The demo, run from a built wheel in a separate working directory."""

import os
import re
import signal
import subprocess
import sys
import zipfile

import httpx

from tests.harness.servers import PROJECT_ROOT
from tests.harness.service import build_environment
from tests.harness.waiting import wait_until


def install_wheel(directory):
    """Build and extract the wheel, and return the directory to add to `PYTHONPATH`."""
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory],
        cwd=PROJECT_ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


def test_demo_learns_optimal_pages_beats_the_baseline_keeps_serving_and_leaves_no_files(tmp_path):
    site_directory = install_wheel(tmp_path)
    working_directory, temporary_directory = tmp_path / "working", tmp_path / "temporary"
    working_directory.mkdir()
    temporary_directory.mkdir()
    program = (
        "from service import cli; "
        f"assert cli.__file__.startswith({str(site_directory)!r}); cli.main()"
    )
    environment = build_environment(
        PYTHONPATH=str(site_directory),
        TMPDIR=str(temporary_directory),
        PYTHONUNBUFFERED="1",
        # The demo must ignore the user's configuration.
        SORTUCB_DATA_DIR=str(working_directory / "data"),
        SORTUCB_ADMIN_KEY="user-key",
    )
    output_path = tmp_path / "output"
    with output_path.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-c", program, "demo", "--port", "0"],
            cwd=working_directory,
            env=environment,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        wait_until(
            lambda: process.poll() is not None or "Still serving" in output_path.read_text(),
            timeout_s=230,
        )
        output = output_path.read_text()
        phases = re.findall(r"paper-5x3: phase (\w+) from", output)
        assert phases == ["elimination", "sorting", "ucb"], output
        rows = re.findall(r"│ (.*?) *│ (.*?) *│ (.*?) *│", output)
        pages = {label: page.split() for label, page, _ in rows}
        values = {label: float(value or 0) for label, _, value in rows}
        paper_optimal, paper_learned = rows[:2]
        assert paper_optimal[2] == paper_learned[2], output
        assert pages["phone learned"] != pages["desktop learned"], output
        for device in ("phone", "desktop"):
            assert values[f"{device} most served"] > values[f"{device} baseline"], output
        assert re.search(r"Verdict against the baseline.*: better", output), output
        url = re.search(r"http://[\d.:]+", output)[0]
        assert httpx.get(url, trust_env=False).status_code == 200
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0
    finally:
        process.kill()
    assert "Traceback" not in output_path.read_text()
    assert list(working_directory.iterdir()) == list(temporary_directory.iterdir()) == []
