from importlib.metadata import version

from tests.harness.service import run_sortucb


def test_version_option_prints_the_installed_version():
    result = run_sortucb("--version")
    assert (result.returncode, result.stdout) == (0, f"sortucb {version('sortucb')}\n")
