"""`sortucb backup`, and the restore commands of docs/operations.md."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

from service.storage.sql.database import Database
from tests.harness.fixtures import parametrize_stores
from tests.harness.servers import PROJECT_ROOT, find_executable
from tests.harness.service import StoreLocations, run_sortucb
from tests.harness.traffic import AdServerClient


def get_postgresql_path():
    return f"{Path(find_executable('initdb')).parent}{os.pathsep}{os.environ['PATH']}"


def run_restore_recipe(stores, directory):
    """Run the manual's commands for the SQL backend of `stores`, in `directory`."""
    manual = (PROJECT_ROOT / "docs/operations.md").read_text()
    backend = "PostgreSQL" if stores.database_url else "SQLite"
    [commands] = re.findall(rf"```sh\n# {backend}\n(.*?)```", manual, re.DOTALL)
    environment = {"PATH": get_postgresql_path(), "NEW_DATABASE_URL": stores.database_url or ""}
    subprocess.run(["sh", "-ec", commands], cwd=directory, env=environment, check=True)


@parametrize_stores("sqlite", "postgresql", "redis+sqlite", "cluster+postgresql")
def test_backup_of_a_running_service_restores_every_acknowledged_event(
    service_factory, stores, request, tmp_path
):
    service = service_factory(stores)
    service.put_slot("home", ads=list("abcdef"), max_size=3)
    client = AdServerClient([service], "home")
    client.send_requests(100)
    client.assert_counts_match()
    backup_path = tmp_path / "sortucb.backup"
    result = run_sortucb("backup", backup_path, *stores.options, PATH=get_postgresql_path())
    assert (result.returncode, result.stderr) == (0, "")
    assert backup_path.stat().st_mode & 0o077 == 0
    for _ in range(10):  # Redis is then ahead of the backup
        service.select("home")
    service.wait_for_archive()
    assert service.stop() == 0

    database_url = stores.database_url and request.getfixturevalue("postgres").create_database()
    restored = replace(stores, data_dir=tmp_path / "restored-data", database_url=database_url)
    run_restore_recipe(restored, tmp_path)
    client.services = [service_factory(restored)]
    client.assert_counts_match()
    assert client.services[0].send_feedback(client.selections[0], clicked=[]).status_code == 200


@parametrize_stores("redis+sqlite")
async def test_backup_includes_unarchived_decisions(engine, stores, tmp_path):
    await engine.put_slot()
    await engine.select_page()
    assert run_sortucb("backup", tmp_path / "sortucb.db", *stores.options).returncode == 0
    assert StoreLocations(tmp_path).execute_sql("SELECT count(*) FROM decisions") == [(1,)]


def test_backup_neither_migrates_nor_overwrites(tmp_path):
    stores = StoreLocations(tmp_path / "data")
    Database(stores.sql_url).migrate_schema()
    stores.execute_sql("UPDATE sortucb_version SET version_num = '0001'")
    command = "backup", tmp_path / "sortucb.db", *stores.options
    assert run_sortucb(*command).returncode == 0
    for database in stores, StoreLocations(tmp_path):
        assert database.execute_sql("SELECT * FROM sortucb_version") == [("0001",)]
    assert "already exists" in run_sortucb(*command).stderr
