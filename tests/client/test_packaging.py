"""Both wheels contain the client, and it runs without the server's packages."""

import subprocess
import sys
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.harness.servers import PROJECT_ROOT

IMPORT_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import sortucb_client
assert sortucb_client.__file__.startswith(sys.argv[1])
assert not {"service", "policy_core", "numpy", "pydantic", "msgspec"} & sys.modules.keys()
"""


@pytest.mark.parametrize("project_directory", [".", "client"])
def test_wheel_contains_the_typed_client(project_directory, tmp_path):
    builder = WheelBuilder(str(PROJECT_ROOT / project_directory))
    [wheel_path] = builder.build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel_path) as wheel:
        assert "sortucb_client/py.typed" in wheel.namelist()
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT, wheel_path], cwd=tmp_path, check=True)


def test_server_distribution_declares_the_bundled_version_and_dependencies():
    server, client = (WheelBuilder(str(PROJECT_ROOT / path)).metadata for path in (".", "client"))
    assert client.version == server.version
    assert set(client.core.dependencies) <= set(server.core.dependencies)
