import re
import shlex
from pathlib import Path
from random import Random

from tests.service.offline.commands import run_command

DOCS = Path(__file__).parents[3] / "docs"
MANUAL = "".join((DOCS / name).read_text() for name in ("offline-evaluation.md", "log-formats.md"))


def test_every_documented_command_succeeds(service, tmp_path, monkeypatch):
    service.put_slot("home", ads=["a", "b", "c"], max_size=2, holdout=1)
    rng, selections = Random(0), [service.select("home") for _ in range(800)]
    items = [
        {"decision_id": selection["decision_id"], "clicked": selection["ads"][: rng.random() < 0.3]}
        for selection in selections
    ]
    service.http.post("/feedback/batch", json={"items": items}).raise_for_status()
    service.stores.execute_sql("UPDATE decisions SET expires_at = served_at")
    monkeypatch.chdir(tmp_path)
    Path("sortucb-data").symlink_to(service.stores.data_dir)
    for name, content in re.findall(r'```csv title="(.+?)"\n(.*?)```', MANUAL, re.DOTALL):
        Path(name).write_text(content)

    commands = re.findall(r"^sortucb (.+)$", MANUAL, re.MULTILINE)
    assert len(commands) >= 10
    for command in commands:
        result = run_command(*shlex.split(command))
        assert (result.exit_code, bool(result.stdout)) == (0, True), (command, result.stderr)


def test_documented_python_example_runs():
    [source] = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    variables = {}
    exec(source, variables)
    assert variables["evaluation"].estimates.snips.value == 0.5
